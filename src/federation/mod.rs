//! What the sub-clusters of a federation share: the resolver, and the state store.
//!
//! The resolver says which sub-cluster holds a node, and which hold a rack.
//! [`ResolverHandle`](crate::ResolverHandle) starts it. Any thread reads it through a [`Resolver`], also
//! while it reloads. A host with its own inventory implements [`TableSource`] and names it in a
//! [`Registry`].
//!
//! A [`StateStore`] holds the members, the owners of nodes, the config and the homes of
//! submissions. A [`Router`](crate::Router) runs a whole federation in one process.

mod facade;
mod homes;
mod machine_list;
mod membership;
mod owners;
mod parts;
pub(crate) mod policies;
mod published;
mod quotas;
mod resolver;
mod split;
mod state;
mod table;
mod watch;

pub(crate) use facade::Facade;
pub use facade::{DEFAULT_CLASS, Loaded, Registry, Reloaded, ResolverError, TableSource};
pub(crate) use homes::Choice;
pub use machine_list::MachineList;
#[cfg(feature = "server")]
pub(crate) use membership::is_unreachable;
pub(crate) use membership::{Membership, enrol, forget, unreachable};
pub(crate) use owners::Owner;
pub(crate) use parts::{Place, QueueShare, parts};
pub(crate) use published::{Publisher, Task};
pub use published::{Resolver, Snapshot};
pub(crate) use quotas::{Demand, cut};
pub(crate) use resolver::{Failure, Input, ResolverMachine};
pub(crate) use split::{Bid, fill, split};
pub use state::{MemoryState, Row, StateStore};
pub use table::{Table, TableBuilder, UnknownName};
pub(crate) use watch::{NodeLists, Watch};

#[cfg(test)]
mod tests {
    use super::resolver::Effect;
    use super::*;
    use crate::model::Time;

    fn step(
        machine: &mut ResolverMachine<u32>,
        seconds: u64,
        input: Input<u32, ()>,
    ) -> Vec<Effect<u32, ()>> {
        let mut effects = Vec::new();
        machine.handle(Time::from_secs(seconds), input, &mut effects);
        effects
    }

    #[test]
    fn a_load_that_hangs_fails_and_its_late_table_is_dropped() {
        let machine = &mut ResolverMachine::new();
        assert!(matches!(step(machine, 0, Input::Reload(1))[..], [Effect::Load(1)]));
        assert!(step(machine, 1, Input::Reload(2)).is_empty());
        assert!(step(machine, 59, Input::Tick).is_empty());
        assert!(matches!(
            step(machine, 60, Input::Tick)[..],
            [Effect::Answer { outcome: Err(Failure::TimedOut(_)), .. }, Effect::Load(2)]
        ));
        let late = Input::Loaded { load: 1, outcome: Ok((Table::default(), ())) };
        assert!(step(machine, 61, late).is_empty());
        assert_eq!(machine.deadline(), Some(Time::from_secs(120)));
    }

    #[test]
    fn a_source_that_hangs_gets_four_threads_and_a_new_load_once_one_returns() {
        let (machine, mut effects) = (&mut ResolverMachine::new(), Vec::new());
        for minute in 0..100 {
            effects.extend(step(machine, minute * 60, Input::Tick));
            effects.extend(step(machine, minute * 60, Input::Reload(1)));
        }
        assert_eq!(effects.iter().filter(|effect| matches!(effect, Effect::Load(_))).count(), 4);
        assert!(matches!(effects[..], [.., Effect::Answer { outcome: Err(Failure::Hung(4)), .. }]));

        let loaded = |load| Input::Loaded { load, outcome: Ok((Table::default(), ())) };
        assert!(matches!(step(machine, 6000, loaded(2))[..], [Effect::Load(5)]));
        assert!(step(machine, 6000, loaded(3)).is_empty());
        assert!(matches!(step(machine, 6001, loaded(5))[..], [Effect::Publish { .. }, _]));
    }

    #[test]
    fn callers_past_the_limit_are_refused() {
        let machine = &mut ResolverMachine::new();
        let effects: Vec<_> =
            (0..10_002).flat_map(|n| step(machine, 0, Input::Reload(n))).collect();
        assert!(matches!(
            effects[..],
            [Effect::Load(1), Effect::Answer { outcome: Err(Failure::Busy(10_000)), .. }]
        ));
    }
}
