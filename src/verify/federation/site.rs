//! A scheduler as a sub-cluster. It does by hand what an engine's beating thread does.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::federation::{Membership, StateStore, Table, enrol};
use crate::model::federation::{NodeLocator, Report, SubClusterInfo, View};
use crate::model::record::Saved;
use crate::model::{Error, Time};
use crate::scheduler::{Scheduler, Setup};

pub(super) const BEAT: Duration = Duration::from_secs(1);

pub(super) struct Site {
    pub(super) scheduler: Scheduler,
    pub(super) membership: Membership,
    /// Until its first view it knows the others only by number.
    pub(super) viewed: bool,
}

impl Site {
    pub(super) fn start(
        state: &(dyn StateStore + 'static),
        name: &str,
        setup: Setup,
        saved: &Saved,
        now: Time,
    ) -> Result<Self, Error> {
        let (number, lost_after) =
            (enrol(state, name, Some(saved))?, setup.config.routing.lost_after);
        let info = SubClusterInfo {
            name: name.into(),
            number,
            beat: BEAT,
            lost_after,
            ..SubClusterInfo::default()
        };
        let scheduler = Scheduler::restore(setup.member(name, number), saved, now);
        Ok(Self {
            scheduler: scheduler.expect("the records restore"),
            membership: Membership::new(info),
            viewed: false,
        })
    }

    /// The view has an empty locator.
    pub(super) fn publish(
        &mut self,
        state: &(dyn StateStore + 'static),
        report: Report,
        now: Time,
    ) -> io::Result<View> {
        let (member_list, until) = self.membership.beat(state, report, &|| now)?;
        Ok(View { member_list, until, locator: Arc::new(Table::default()) })
    }
}

impl NodeLocator for Table {
    fn node(&self, name: &str) -> Option<&str> {
        self.sub_cluster_of_node(name).ok()
    }

    fn rack(&self, name: &str) -> Vec<&str> {
        self.sub_clusters_of_rack(name).into_iter().flatten().map(String::as_str).collect()
    }
}
