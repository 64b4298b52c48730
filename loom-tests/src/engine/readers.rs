//! Models of a stream and its reader.

use std::collections::VecDeque;

use loom::thread;

use super::backpressure::PauseHandle;
use super::halt::Halt;
use super::stream::{Stream, UNREAD_PER_APP};
use crate::harness::{block_on, explore};
use crate::model::{AppId, AskId, Container, ContainerId, Error, Event, EventKind};
use crate::sync::{Arc, Mutex};

const APP: AppId = AppId(1);

fn stream() -> Arc<Stream> {
    let stream = Stream::of_app(APP);
    stream.join();
    Arc::new(stream)
}

fn grants(count: usize) -> Vec<Event> {
    let id = ContainerId { sub_cluster: 0, epoch: 0, serial: 0 };
    let kind = EventKind::Granted(Container { id, ask: AskId(1), node: "n1".into(), tag: 0 });
    vec![Event { app: APP, number: 1, kind }; count]
}

/// Pauses and resumptions reach the allocator in turn, and the last one is right for what is unread.
#[test]
fn pause_against_read() {
    // What the allocator was told, where true is a pause.
    explore(&[vec![true, false], vec![true, false, true]], || {
        let (stream, told) = (stream(), Arc::new(Mutex::new(Vec::new())));
        let mailbox = told.clone();
        let allocator = PauseHandle::new(move |_, paused| mailbox.lock().push(paused));
        stream.append(&mut grants(UNREAD_PER_APP + 1), &allocator);
        let writing = stream.clone();
        let dispatcher =
            thread::spawn(move || writing.append(&mut grants(UNREAD_PER_APP + 1), &allocator));
        stream.read(|unread| Some(std::mem::take(unread))).unwrap();
        dispatcher.join().unwrap();
        let told = told.lock().clone();
        assert_eq!(told.last(), Some(&(stream.unread() > 0)), "the allocator was told {told:?}");
        told
    });
}

/// A reader learns of the halt only after all events that came before it.
#[test]
fn halt_against_read() {
    // Whether the reader found the stream empty at first.
    explore(&[false, true], || {
        let (stream, halt) = (stream(), Arc::new(Halt::new()));
        let (writing, halting) = (stream.clone(), halt.clone());
        let dispatcher = thread::spawn(move || {
            writing.append(&mut grants(1), &PauseHandle::new(|_, _| ()));
            halting.set(Error::Stopped);
        });
        let mut waited = false;
        let first = block_on(stream.wait(&halt, |unread| {
            waited |= unread.is_empty();
            unread.pop_front()
        }));
        assert!(first.is_ok(), "the event was lost");
        dispatcher.join().unwrap();
        assert_eq!(block_on(stream.wait(&halt, VecDeque::pop_front)), Err(Error::Stopped));
        waited
    });
}
