//! Models of the intake, and of calls while the engine stops.

use std::cell::Cell;

use loom::thread;

use super::halt::Halt;
use super::intake::{Caller, Intake, call};
use crate::harness::{block_on, explore, poll_once};
use crate::model::Error;
use crate::sync::{Arc, Mutex};

/// An intake with this many permits for calls, and one for releases.
fn intake(calls: u32) -> (Arc<Halt>, Arc<Intake>) {
    let halt = Arc::new(Halt::new());
    (halt.clone(), Arc::new(Intake::new(halt, calls, 1)))
}

fn failure() -> Error {
    Error::Failed("a panic".into())
}

/// Callers never hold more than the bound, each gets its turn, and no release waits for them.
#[test]
fn intake_permits_bound_the_calls_in_flight() {
    // The order in which the callers got in.
    explore(&[vec![1, 2], vec![2, 1]], || {
        let ((_, intake), entered) = (intake(2), Arc::new(Mutex::new((0, Vec::new()))));
        let caller = |count: usize| {
            let (intake, entered) = (intake.clone(), entered.clone());
            move || {
                let permits = block_on(intake.admit_calls(count)).unwrap();
                let (in_flight, order) = &mut *entered.lock();
                *in_flight += count;
                assert!(*in_flight <= 2, "{in_flight} calls are in flight");
                order.push(count);
                permits
            }
        };
        let finish = |intake: &Intake, entered: &Mutex<(usize, _)>, permits: u32| {
            entered.lock().0 -= permits as usize;
            intake.give_back_calls(permits);
        };
        let (small, large, shared) = (caller(1), caller(2), (intake.clone(), entered.clone()));
        let other = thread::spawn(move || finish(&shared.0, &shared.1, small()));
        let permits = large();
        assert!(poll_once(intake.admit_releases(1)).is_ready(), "a release had to wait");
        finish(&intake, &entered, permits);
        other.join().unwrap();
        entered.lock().1.clone()
    });
}

/// No permit is lost or made, whether the caller gives up before or after it got one.
#[test]
fn intake_permits_come_back_from_a_caller_that_gives_up() {
    // Whether the second call got in before its caller gave up.
    explore(&[false, true], || {
        let ((_, intake), sent) = (intake(1), Cell::new(None::<Caller<()>>));
        let send = |caller| sent.set(Some(caller));
        assert!(poll_once(call(&intake, send)).is_pending());
        let first = sent.take().unwrap();
        let dispatcher = thread::spawn(move || first.answer(Ok(())));
        assert!(poll_once(call(&intake, send)).is_pending());
        dispatcher.join().unwrap();
        let entered = sent.take().map(|second| second.answer(Ok(()))).is_some();
        assert!(poll_once(intake.admit_calls(1)).is_ready(), "a permit was lost");
        assert!(poll_once(intake.admit_calls(1)).is_pending(), "a permit was made");
        entered
    });
}

/// A call never hangs, and it succeeds exactly if it was carried out before the halt.
#[test]
fn shutdown_against_a_call() {
    explore(&["carried out", "refused at the intake", "sent too late"], || {
        let ((_, intake), inbox) = (intake(1), Arc::new(Mutex::new(None::<Caller<()>>)));
        let (stopping, received) = (intake.clone(), inbox.clone());
        let dispatcher = thread::spawn(move || {
            stopping.close();
            let caller = received.lock().take();
            let carried_out = caller.map(|caller| caller.answer(Ok(()))).is_some();
            stopping.halt(Error::Stopped);
            carried_out
        });
        let outcome = block_on(call(&intake, |caller| *inbox.lock() = Some(caller)));
        if dispatcher.join().unwrap() {
            assert_eq!(outcome, Ok(()), "the call was carried out");
            return "carried out";
        }
        assert_eq!(outcome, Err(Error::Stopped));
        let unread = inbox.lock().take();
        if unread.is_some() { "sent too late" } else { "refused at the intake" }
    });
}

/// A call that a panic cuts off gets the failure, not the error of an orderly shutdown.
#[test]
fn failure_against_a_call() {
    // Whether the thread that failed held the call.
    explore(&[false, true], || {
        let ((_, intake), inbox) = (intake(1), Arc::new(Mutex::new(None::<Caller<()>>)));
        let (failing, received) = (intake.clone(), inbox.clone());
        let dispatcher = thread::spawn(move || {
            // Unwinding drops the caller before the panic is caught.
            let held = received.lock().take().is_some();
            failing.halt(failure());
            held
        });
        let outcome = block_on(call(&intake, |caller| *inbox.lock() = Some(caller)));
        assert_eq!(outcome, Err(failure()));
        dispatcher.join().unwrap()
    });
}

/// A halt frees whoever waits for a permit, and nobody who has seen the halt gets one.
#[test]
fn halt_against_a_full_intake() {
    // Whether the caller saw the halt before it called.
    explore(&[false, true], || {
        let (halt, intake) = intake(1);
        block_on(intake.admit_calls(1)).unwrap();
        let failing = intake.clone();
        let actor = thread::spawn(move || failing.halt(failure()));
        let seen = halt.is_set();
        if seen {
            assert_eq!(block_on(intake.admit_releases(1)), Err(failure()));
        }
        assert_eq!(block_on(intake.admit_calls(1)), Err(failure()));
        actor.join().unwrap();
        seen
    });
}
