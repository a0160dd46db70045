//! What the watches show of NodeClaims: facts for the judge, and the order of each machine's life.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::DynamicObject};

use super::{POOL_LABEL, api, has_condition};
use crate::{
    judge::{Actor, CloudFact, Fact},
    lock,
    recorder::{Recorder, watch},
};

#[derive(Default)]
pub(super) struct Sightings {
    /// The name of each claim that has been seen, and its provider ID once it has one.
    pub(super) claims: BTreeMap<String, Option<String>>,
    /// By provider ID: each milestone, with the revision at which it first showed.
    milestones: BTreeMap<String, BTreeMap<&'static str, u64>>,
}

impl Sightings {
    pub(super) fn claim_of(&self, instance: &str) -> Option<&str> {
        self.claims.iter().find(|(_, it)| it.as_deref() == Some(instance)).map(|(name, _)| &**name)
    }

    pub(super) fn life_of(&self, instance: &str) -> Vec<&'static str> {
        let mut all: Vec<_> = self.milestones.get(instance).into_iter().flatten().collect();
        all.sort_by_key(|(name, revision)| (**revision, **name));
        all.into_iter().map(|(name, _)| *name).collect()
    }

    /// Returns the milestones that are news.
    fn note(
        &mut self,
        (id, object): (&str, &impl ResourceExt),
        shown: &[(&'static str, bool)],
    ) -> Vec<&'static str> {
        let revision = object.resource_version().and_then(|it| it.parse().ok()).unwrap_or(0);
        let known = self.milestones.entry(id.to_owned()).or_default();
        let new = shown.iter().filter(|(name, holds)| *holds && !known.contains_key(name));
        let new: Vec<_> = new.map(|(name, _)| *name).collect();
        known.extend(new.iter().map(|name| (*name, revision)));
        new
    }

    fn of_claim(&mut self, claim: &DynamicObject, is_gone: bool) -> Vec<Fact> {
        let id = claim.data["status"]["providerID"].as_str().map(str::to_owned);
        let known = self.claims.entry(claim.name_any()).or_default();
        *known = id.or(known.take());
        let Some(instance) = known.clone() else { return Vec::new() };
        let shown = [
            ("claim launched", true),
            ("claim registered", has_condition(claim, "Registered")),
            ("claim initialized", has_condition(claim, "Initialized")),
            ("claim deleted", is_gone || claim.metadata.deletion_timestamp.is_some()),
            ("claim gone", is_gone),
        ];
        let group = format!("karpenter:{}", claim.labels().get(POOL_LABEL).map_or("", |it| it));
        let owner = claim.annotations().get("cyclops.atlassian.com/marked-by");
        let mut facts = Vec::new();
        for milestone in self.note((&instance, claim), &shown) {
            let (instance, group) = (instance.clone(), group.clone());
            match milestone {
                "claim launched" => {
                    facts.extend(owner.and_then(|it| it.rsplit('/').next()).map(|request| {
                        CloudFact::Claimed {
                            instance: instance.clone(),
                            group: group.clone(),
                            request: request.into(),
                        }
                    }));
                    facts.push(CloudFact::Launched { instance, group, weight: 1 });
                }
                "claim deleted" => {
                    facts.push(CloudFact::Terminating { instance, by: Actor::Other })
                }
                "claim gone" => facts.push(CloudFact::Terminated { instance }),
                _ => {}
            }
        }
        facts.into_iter().map(Fact::Cloud).collect()
    }

    fn of_node(&mut self, node: &Node, is_gone: bool) {
        let spec = node.spec.clone().unwrap_or_default();
        let has_taint = |key: &str| spec.taints.iter().flatten().any(|it| it.key == key);
        let shown = [
            ("node created unregistered", has_taint("karpenter.sh/unregistered")),
            ("node has finalizer", !node.finalizers().is_empty()),
            ("node initialized", node.labels().contains_key("karpenter.sh/initialized")),
            ("node deleted", node.metadata.deletion_timestamp.is_some()),
            ("node tainted", has_taint("karpenter.sh/disrupted")),
            ("node gone", is_gone),
        ];
        self.note((&spec.provider_id.clone().unwrap_or_default(), node), &shown);
    }
}

pub(super) fn follow(
    sightings: Arc<Mutex<Sightings>>,
    recorder: Recorder,
    client: &Client,
) -> impl Future<Output = ()> + use<> {
    let (mut claims, mut nodes) =
        (watch(api(client.clone(), "NodeClaim")), watch(Api::<Node>::all(client.clone())));
    async move {
        loop {
            tokio::select! {
                Some((claim, is_gone)) = claims.next() => {
                    let facts = lock(&sightings).of_claim(&claim, is_gone);
                    recorder.note_at(claim.resource_version(), facts);
                }
                Some((node, is_gone)) = nodes.next() => lock(&sightings).of_node(&node, is_gone),
                else => return,
            }
        }
    }
}
