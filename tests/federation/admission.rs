//! Limits on the number of apps hold for all sub-clusters together.

use fairweave::{App, AskId, Error, Queue, ReasonCode};

use super::*;

const THREE: [(&str, u64); 3] = [("a", 2), ("b", 2), ("c", 2)];

/// Those of the apps that run, once `count` do and every sub-cluster has seen it.
#[track_caller]
fn running(router: &Router, apps: &[AppHandle], count: usize) -> Vec<usize> {
    let runs = |&at: &usize| router.app_status(apps[at].id()).done().unwrap().started.is_some();
    let all = || (0..apps.len()).filter(runs).collect::<Vec<_>>();
    until(|| (all().len() >= count).then_some(()));
    catch_up(router);
    assert_eq!(all().len(), count);
    all()
}

#[test]
fn each_limit_on_running_apps_counts_the_apps_of_all_homes() {
    let queue = Queue::new().max_running_apps(2);
    for (config, code) in [
        (config().queue("ann", queue), ReasonCode::QueueRunningApps),
        (config().user_max_running_apps(2), ReasonCode::UserRunningApps),
        (config().max_running_apps_of("ann", 2), ReasonCode::UserRunningApps),
    ] {
        let router = start(config, &THREE);
        let mut apps = Vec::from(["a", "b", "c", "a", "b"].map(|home| at(&router, home, "ann")));
        let first = running(&router, &apps, 2);
        let held = apps[(0..5).find(|at| !first.contains(at)).unwrap()].id();
        let reason = router.app_status(held).done().unwrap().reason.unwrap();
        assert_eq!((reason.code, reason.waiting_helps), (code, true));
        assert!(reason.text.ends_with("is at its limit of running apps: 2 of 2"), "{reason}");
        while !apps.is_empty() {
            let at = running(&router, &apps, apps.len().min(2))[0];
            router.kill(apps.remove(at).id()).done().unwrap();
        }
    }
}

#[test]
fn an_app_counts_once_wherever_it_runs() {
    let router = start(config().queue("ann", Queue::new().max_running_apps(2).max_apps(2)), &THREE);
    let wide = at(&router, "a", "ann");
    wide.ask(AskId(1), slots(6)).done().unwrap();
    assert_eq!(by_node(&grants(&wide, 6)).len(), 3);
    catch_up(&router);
    running(&router, &[wide, at(&router, "b", "ann")], 2);
}

#[test]
fn of_apps_that_come_to_all_homes_at_once_as_many_as_the_cap_are_accepted() {
    let per_user = Queue::new().guarantee([("slots", 6)]).max_apps(4).user_limit(50.0, Some(1.0));
    for (config, holder) in [
        (config().queue("q", Queue::new().max_apps(2)), "root.q"),
        (config().other_queues(Queue::new().max_apps(2)), "root.q"),
        (config().max_apps(2), "the cluster"),
        (config().divide_max_apps(true).queue("q", per_user), "ann in root.q"),
    ] {
        let router = start(config, &THREE);
        let submit =
            |home| router.sub_cluster(home).unwrap().submit(App::new("ann").queue("q")).done();
        let outcomes = std::thread::scope(|scope| {
            let homes = ["a", "b", "c", "a", "b"];
            homes.map(|home| scope.spawn(move || submit(home))).map(|thread| thread.join().unwrap())
        });
        assert_eq!(outcomes.iter().flatten().count(), 2, "{holder}");
        catch_up(&router);
        let Err(Error::Refused(reason)) = submit("c") else { panic!("it is past the cap") };
        assert_eq!(reason.text, format!("{holder} is at its cap on apps: 2 of 2"));
        drop(outcomes);
        until(|| submit("c").ok());
    }
}

#[test]
fn moves_in_two_homes_do_not_pass_a_cap_together() {
    let router = start(config().queue("q", Queue::new().max_apps(1)), &THREE);
    let apps = ["a", "b"].map(|home| at(&router, home, "ann"));
    let moved = apps.iter().filter(|app| router.move_app(app.id(), "q").done().is_ok());
    assert_eq!(moved.count(), 1);
}
