//! What happens in the cloud, and the operator's calls.

use std::time::Duration;

use cyclops_cloud_provider::Capabilities;
use cyclops_controller::cloud::{self, group_record};
use cyclops_plan::{
    model::Claim,
    snapshot::Observation,
    task::{Action, Failure, FailureKind},
};
use futures::FutureExt;

use super::{
    World,
    provider::{Moment, Provider},
};
use crate::{
    aws::{Actor, CloudFact, Instance, NO_CAPACITY},
    judge::Fact,
};

impl World {
    /// The group as the `pools` controller would read it now.
    pub fn pool_group(&self, name: &str) -> cyclops_plan::pools::CloudGroup {
        let now = Moment::of(&self.cloud, self.elapsed);
        let (image, can_launch) =
            self.cloud.groups.get(name).map_or((0, true), |it| (it.image.version, it.can_launch));
        let members = || self.cloud.members(name);
        let group = now
            .group(name)
            .map(|it| group_record(&it, Capabilities::default()))
            .unwrap_or_default();
        cyclops_plan::pools::CloudGroup {
            outdated: members()
                .filter(|it| it.image.version != image)
                .map(|it| (it.provider_id(), image.to_string()))
                .collect(),
            launched: members()
                .map(|it| (it.provider_id(), self.now() - self.elapsed.saturating_sub(it.launched)))
                .collect(),
            launch_failure: (!can_launch && group.shortfall() > 0).then(|| NO_CAPACITY.to_owned()),
            doubts: Vec::new(),
            group,
        }
    }

    pub(super) fn tick(&mut self) {
        self.register_targets();
        self.cloud.advance(self.elapsed);
        self.run_karpenter();
        self.after(Duration::from_secs(1), Self::tick);
    }

    pub(super) fn hear_cloud(&mut self) {
        if self.cloud.take_changed() {
            let past = &mut self.past.moments;
            past.push_back(Moment::of(&self.cloud, self.elapsed));
            while past
                .get(1)
                .is_some_and(|second| second.at + Duration::from_mins(1) < self.elapsed)
            {
                past.pop_front();
            }
        }
        for fact in self.cloud.take_facts() {
            if let CloudFact::Terminating { instance, by: Actor::Operator } = &fact {
                self.data_on(instance).iter().for_each(|goes| self.tell(goes));
            }
            self.tell(&Fact::Cloud(fact.clone()));
            let (CloudFact::Booted { instance }
            | CloudFact::Stopped { instance }
            | CloudFact::Terminated { instance }) = &fact
            else {
                continue;
            };
            let Some(instance) = self.cloud.instance(instance).cloned() else { continue };
            let name = instance.node_name();
            match fact {
                // A warm instance has registered already.
                CloudFact::Booted { instance: id }
                    if self.cluster.nodes.get(&*name).is_some_and(|it| it.provider_id == id) =>
                {
                    self.power_on(&name);
                }
                CloudFact::Booted { .. } => self.register(&instance),
                CloudFact::Stopped { .. } => self.silence(&name),
                _ => {
                    self.silence(&name);
                    self.after(Duration::from_secs(20), move |world| {
                        let node = world.cluster.nodes.get(&*name);
                        if node.is_none_or(|node| node.provider_id == instance.provider_id()) {
                            world.remove_node(&name.into());
                        }
                    });
                }
            }
        }
    }

    fn data_on(&self, instance: &str) -> Vec<Fact> {
        let (cluster, host) =
            (&self.cluster, self.cloud.instance(instance).map(Instance::node_name));
        let is_there = |claim: &&Claim| {
            claim
                .volume
                .as_ref()
                .is_some_and(|volume| cluster.volumes[volume].host.as_deref() == host.as_deref())
        };
        let goes = |claim: &Claim| Fact::DataGoes {
            claim: claim.key.clone(),
            instance: instance.to_owned(),
            claim_allows: claim.may_be_lost,
        };
        cluster.claims.values().filter(is_there).map(goes).collect()
    }

    pub(super) fn call(&mut self, action: &Action) -> Result<Option<Observation>, Failure> {
        let answer = match action {
            Action::Read(read) => {
                cloud::read(&Provider::of(self), read).now_or_never().map(|it| it.map(Some))
            }
            Action::Cloud(change) => cloud::change(&Provider::of(self), change)
                .now_or_never()
                .map(|it| it.map(|()| None)),
            Action::Hook(call) => return self.answer_hook(call).map(|()| None),
            Action::Cluster(call) => return self.call_api(call),
            Action::Http(call) => return self.endpoints.answer(call).map(|()| None),
        };
        answer.unwrap_or_else(|| {
            Err(Failure::new(FailureKind::Unknown, "the simulated provider never waits"))
        })
    }
}
