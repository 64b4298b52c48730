//! A node's calls go where the resolver has it. That is one or two sub-cluster heartbeats
//! behind, and leaves out lost nodes, so the other sub-clusters are tried after its pick.

use axum::http::Method;
use serde::de::DeserializeOwned;

use super::{HttpRouter, MemberRequest};
use crate::model::Error;
use crate::server::client::escape;
use crate::server::wire::{Fault, Identity, Problem, Registration};

pub(super) fn path(node: &str) -> String {
    format!("/v1/nodes/{}", escape(node))
}

impl HttpRouter {
    pub(super) async fn register_node(
        &self,
        who: Identity,
        node: String,
        registration: Registration,
    ) -> Result<(), Problem> {
        who.check_node(&node)?;
        Error::check_name("a node's name", &node)?;
        let pick = self.0.context.holder(&node);
        let Some(name) = registration.sub_cluster.as_ref().or(pick.as_ref()) else {
            return Err(Fault::Refused.because(format!(
                "no sub-cluster is known for node {node:?}; give `sub_cluster`, or put it in the \
                 machine list"
            )));
        };
        Error::check_name("a sub-cluster's name", name)?;
        let snapshot = self.snapshot_with(|member_list| member_list.named(name).is_some()).await?;
        let Some(holder) = snapshot.member_list.named(name) else {
            let names: Vec<_> =
                snapshot.member_list.members.iter().map(|member| &member.info.name).collect();
            let why =
                format!("node {node:?} is for sub-cluster {name:?}, but there are only {names:?}");
            return Err(Fault::NotFound.because(why));
        };
        self.0.context.check_free(&node, name, &snapshot.member_list)?;
        self.call(
            &holder.info,
            MemberRequest::new(&who, Method::PUT, path(&node)).with(&registration),
        )
        .await
    }

    pub(super) async fn call_holder<T: DeserializeOwned>(
        &self,
        node: String,
        request: MemberRequest,
    ) -> Result<T, Problem> {
        let (pick, snapshot) = (self.0.context.holder(&node), self.snapshot());
        let pick =
            pick.and_then(|name| snapshot.member_list.named(&name)).map(|member| &member.info);
        let is_pick = |number| pick.is_some_and(|pick| pick.number == number);
        let others = snapshot
            .member_list
            .present()
            .map(|member| &member.info)
            .filter(|member| !is_pick(member.number));
        let mut failure = Error::UnknownNode(node).into();
        let members: Vec<_> = pick.into_iter().chain(others).collect();
        for info in members {
            match self.call(info, request.clone()).await {
                Err(problem) if problem.error == Fault::NotFound => {}
                Err(problem) if problem.error == Fault::Unavailable => {
                    failure = problem;
                    if is_pick(info.number) && !info.lost {
                        break;
                    }
                }
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    /// It fails unless each sub-cluster that may have the node has answered.
    pub(super) async fn remove_everywhere(
        &self,
        who: Identity,
        node: String,
    ) -> Result<(), Problem> {
        who.check_node(&node)?;
        let pick = self.0.context.holder(&node);
        for (info, reply) in
            self.call_all::<()>(MemberRequest::new(&who, Method::DELETE, path(&node))).await
        {
            if pick.as_ref().map_or(!info.lost, |name| info.name == *name) {
                reply?;
            }
        }
        Ok(())
    }
}
