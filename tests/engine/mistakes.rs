//! A newcomer's mistakes, and what each is told.

use fairweave::policy::{Child, Policies, Policy, SortKey};
use fairweave::{Config, Engine, Error, Queue, Scheduler, limits};

use crate::common::*;

#[test]
fn a_path_given_as_a_tenant_is_told_apart_from_a_missing_queue() {
    let config = queues([("eng", Queue::new().queue("build", Queue::new()))]);
    let mut scheduler = scheduler(config, node(1));
    for (tenant, hinted) in
        [("eng.build", true), ("root.eng.build", true), ("a.b", false), ("c", false)]
    {
        let text = reason(scheduler.submit(tenant)).text;
        assert_eq!(text.contains("as the app's queue"), hinted, "{text}");
    }
}

#[test]
fn a_policy_cannot_take_a_built_in_name() {
    struct Even;
    impl Policy for Even {
        fn key(&self, _: &Child<'_>) -> SortKey {
            SortKey::new(0, 0.0)
        }
    }
    let named = |name| setup(Config::default()).policies(Policies::default().with(name, Even));
    let refusal =
        Error::Invalid("the policy \"fifo\" is built in; register yours under another name".into());
    assert_eq!(Scheduler::new(named("FIFO")).unwrap_err(), refusal);
    assert_eq!(Engine::start(named("fifo")).unwrap_err(), refusal);
    assert!(Scheduler::new(named("even")).is_ok());
}

#[test]
fn more_grants_than_could_ever_run_together_are_refused() {
    let app = engine(Config::default(), node(1)).submit("ann").done().unwrap();
    let refusal = app.acquire_many(slots(u64::MAX)).done().unwrap_err();
    assert!(matches!(refusal, Error::Limit { limit, .. } if limit == u64::from(limits::GANG)));
    let refusal = app.acquire_many(slots(2)).done().unwrap_err();
    assert!(matches!(refusal, Error::Refused(why) if why.code == fairweave::ReasonCode::TooLarge));
}
