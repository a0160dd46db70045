//! The API server's answers to the engine's calls.

use cyclops_api::{
    atlassian::v1::{CycleNodeStatus, keys},
    kube::ResourceExt,
    nodedisruption::v1alpha1::keys::{DRAIN, OVERRIDE_BUDGETS},
};
use cyclops_plan::{
    model::{
        Claim, Cycle, Disruption, DisruptionBudget, ForeignDrain, Job, Membership, Meta, Name,
        Node, Pdb, Pod, PodPhase, Release, Request, StatusDigest,
    },
    snapshot::{Change, Observation},
    task::{ClusterCall, Failure, FailureKind, Kind},
};

use k8s_openapi::serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{World, cluster::Stored, wire};
use crate::judge::{Actor, Fact};

type Reply = Result<Option<Observation>, Failure>;

fn fail<T>(kind: FailureKind, message: &str) -> Result<T, Failure> {
    Err(Failure::new(kind, message.to_owned()))
}

fn confirm(holds: bool) -> Reply {
    if holds { Ok(None) } else { fail(FailureKind::Stale, "not confirmed") }
}

impl World {
    #[expect(clippy::too_many_lines, reason = "an arm for each call")]
    pub(super) fn call_api(&mut self, call: &ClusterCall) -> Reply {
        match call.clone() {
            ClusterCall::WriteRequestStatus { request, from, to } => {
                self.patch_status(&request, |it: &mut Request| &mut it.status, [&*from, &*to])
            }
            ClusterCall::Remember { request, what } => {
                self.update(&request, |request: &mut Request| request.remembered = Some(what))
            }
            ClusterCall::WriteCycleStatus { cycle, from, to } => {
                self.patch_status(&cycle, |it: &mut Cycle| &mut it.status, [&*from, &*to])
            }
            ClusterCall::SetFinalizers { kind: Kind::Request, object, finalizers } => {
                self.update(&object, |request: &mut Request| request.finalizers = finalizers)
            }
            ClusterCall::SetFinalizers { kind: Kind::Node, object, finalizers } => {
                self.patch_node(&object, &json!({ "metadata": { "finalizers": finalizers } }))
            }
            ClusterCall::SetFinalizers { kind: Kind::Disruption, object, finalizers } => {
                self.set_finalizers_of_disruption(object, finalizers)
            }
            ClusterCall::SetFinalizers { object, finalizers, .. } => {
                self.update(&object, |cycle: &mut Cycle| cycle.finalizers = finalizers)
            }
            ClusterCall::CreateCycle(cycle) => self.create(*cycle),
            ClusterCall::CreateDisruption(disruption) => {
                confirm(!self.cluster.disruptions.contains_key(&*disruption.name_any()))?;
                Ok(Some(Disruption::observation(Change::Replied(self.ask(*disruption)))))
            }
            ClusterCall::WriteDisruptionStatus { disruption, from, to } => {
                let reply = self.patch_status(
                    &disruption,
                    |it: &mut Disruption| &mut it.status,
                    [&*from, &*to],
                )?;
                self.cluster
                    .facts
                    .extend(self.skipped_hook(&disruption.name).map(Fact::CheckSkipped));
                Ok(reply)
            }
            ClusterCall::Override { disruption, budgets } => {
                self.update(&disruption, |it: &mut Disruption| {
                    it.metadata
                        .annotations
                        .get_or_insert_default()
                        .insert(OVERRIDE_BUDGETS.into(), budgets);
                })
            }
            ClusterCall::RecordDrain { disruption, drain } => {
                self.update(&disruption, |it: &mut Disruption| {
                    let annotations = it.metadata.annotations.get_or_insert_default();
                    annotations.insert(DRAIN.into(), drain.to_json());
                    it.drain = ForeignDrain::read(&it.metadata);
                })
            }
            ClusterCall::DeleteUnchanged { disruption } => {
                if self.cluster.disruptions.contains_key(&disruption.name) {
                    self.at_version::<Disruption>(&disruption)?;
                }
                self.delete(Kind::Disruption, disruption)
            }
            ClusterCall::WriteBudgetStatus { budget, status, .. } => self
                .update(&budget, |it: &mut DisruptionBudget| {
                    it.reported = Some(StatusDigest::of(&status))
                }),
            ClusterCall::Mark { node, from, to, taints } => {
                self.patch_node(&node, &from.patch_to(&to, &taints))
            }
            ClusterCall::PutOutOfService { node, taints } => {
                let reply = self.patch_node(&node, &json!({ "spec": { "taints": taints } }))?;
                self.detach_from(&node.name);
                Ok(reply)
            }
            ClusterCall::Delete { kind, object } => self.delete(kind, object),
            ClusterCall::Reread { kind, name, uid } => Ok(self.reread(kind, name, uid)),
            ClusterCall::Stamp { node, stamp } => {
                let annotations = json!({ keys::MAINTAINED_AT: stamp.at.to_string(), keys::MAINTAINED_FOR: stamp.run });
                self.patch_node(&node, &json!({ "metadata": { "annotations": annotations } }))
            }
            ClusterCall::SetConditions { node, items } => self.set_conditions(&node, items),
            ClusterCall::TryJob(_) => {
                self.maintenance.refusal.map_or(Ok(None), |it| fail(FailureKind::Refused, it))
            }
            ClusterCall::CreateJob(job) => {
                confirm(!self.cluster.jobs.contains_key(&Job::from((*job).clone()).meta.name))?;
                Ok(Some(Observation::Job(Change::Replied(self.create_job(*job)))))
            }
            ClusterCall::StartJob { job } => self.update(&job, |it: &mut Job| it.is_started = true),
            ClusterCall::ConfirmBoot { node, boot_id } => {
                confirm(self.cluster.nodes.get(&node.name).is_some_and(|it| {
                    it.meta.uid == node.uid && it.system.boot_id == boot_id && it.unschedulable
                }))
            }
            ClusterCall::ConfirmUsable { node } => confirm(
                self.cluster
                    .nodes
                    .get(&node.name)
                    .is_some_and(|it| it.meta.uid == node.uid && it.takes_pods()),
            ),
            ClusterCall::ConfirmEmpty { node, reachable, but_for, .. } => {
                confirm(!self.cluster.pods_on(&node).any(|pod| {
                    pod.holds_node(reachable, self.now()) && !but_for.contains(&pod.meta.uid.text())
                }))
            }
            ClusterCall::ConfirmUnjoined { instance } => {
                confirm(!self.cluster.nodes.values().any(|node| *node.provider_id == *instance))
            }
            ClusterCall::ConfirmNoNamesake { node } => {
                confirm(!self.cluster.nodes.contains_key(&node))
            }
            ClusterCall::Evict { pod, dry_run, .. } => self.evict(&pod.uid, dry_run),
            ClusterCall::RemoveLabels { pod, keys, .. } => {
                let edited = self.cluster.edit(&pod.uid, |pod: &mut Pod| {
                    pod.labels = pod
                        .labels
                        .iter()
                        .filter(|(key, _)| !keys.iter().any(|it| it == key))
                        .collect()
                });
                Ok(edited.map(|pod| Observation::Pod(Change::Replied(pod))))
            }
            ClusterCall::Release { pod, release, to, .. } => self.release(&pod, &release, to),
            ClusterCall::DeletePod { pod, .. } => self.delete_unchanged(&pod),
            ClusterCall::DeleteClaim { namespace, claim } => self.delete_claim(&namespace, &claim),
            ClusterCall::Announce(event) => {
                self.cluster.facts.push(wire::warning(&event));
                Ok(None)
            }
        }
    }

    fn reread(&mut self, kind: Kind, name: Name, uid: Option<Name>) -> Option<Observation> {
        let found = match kind {
            Kind::Request => self.get::<Request>(&name),
            Kind::Cycle => self.get::<Cycle>(&name),
            Kind::Node => self.get::<Node>(&name),
            Kind::Job => self.get::<Job>(&name),
            Kind::Disruption => self.get::<Disruption>(&name),
            Kind::ApplicationBudget | Kind::NodeBudget => self.get::<DisruptionBudget>(&name),
        };
        found.or(uid.map(|uid| Observation::gone(kind, name, uid)))
    }

    /// The executor takes the reply that removes a deleted object's last finalizer for its end.
    fn set_finalizers_of_disruption(&mut self, object: Meta, finalizers: Vec<String>) -> Reply {
        let stored = self.cluster.disruptions.get(&object.name);
        let goes = finalizers.is_empty() && stored.is_some_and(|it| it.deleted().is_some());
        let reply =
            self.update(&object, |it: &mut Disruption| it.metadata.finalizers = Some(finalizers))?;
        Ok(goes.then(|| Observation::gone(Kind::Disruption, object.name, object.uid)).or(reply))
    }

    fn delete(&mut self, kind: Kind, object: Meta) -> Reply {
        match kind {
            Kind::Node => {
                let stored = self.cluster.nodes.get(&object.name);
                confirm(stored.is_none_or(|node| node.meta.uid == object.uid))?;
                self.remove_node(&object.name);
            }
            Kind::Job => {
                confirm(
                    self.cluster.jobs.get(&object.name).is_none_or(|it| it.meta.uid == object.uid),
                )?;
                self.delete_job(&object.name);
            }
            Kind::Request => self.delete_request(&object.name),
            Kind::Cycle => drop(self.cluster.edit(&object.name, |cycle: &mut Cycle| {
                cycle.deleting |= cycle.meta.uid == object.uid
            })),
            Kind::Disruption => {
                confirm(
                    self.cluster
                        .disruptions
                        .get(&object.name)
                        .is_none_or(|it| it.meta.uid == object.uid),
                )?;
                if let Some(held) =
                    self.give_back(&object.name).filter(|it| !it.finalizers().is_empty())
                {
                    return Ok(Some(Disruption::observation(Change::Replied(held))));
                }
            }
            Kind::ApplicationBudget | Kind::NodeBudget => {
                return fail(FailureKind::Refused, "forbidden");
            }
        }
        Ok(Some(Observation::gone(kind, object.name, object.uid)))
    }

    fn create(&mut self, cycle: CycleNodeStatus) -> Reply {
        let (name, meta) = (
            cycle.metadata.name.unwrap_or_default(),
            (cycle.metadata.labels, cycle.metadata.owner_references),
        );
        if self.cluster.cycles.contains_key(&*name) {
            return fail(FailureKind::Stale, "it exists already");
        }
        let cycle = Cycle {
            meta: self.cluster.meta(&name),
            finalizers: cycle.metadata.finalizers.unwrap_or_default(),
            request: meta
                .0
                .unwrap_or_default()
                .remove(keys::REQUEST_NAME_LABEL)
                .unwrap_or_default()
                .into(),
            owner: meta.1.into_iter().flatten().next().map(|owner| owner.uid.into()),
            spec: cycle.spec,
            ..Cycle::default()
        };
        Ok(Some(Cycle::observation(Change::Replied(self.cluster.put(cycle)))))
    }

    fn get<T: Stored>(&mut self, name: &str) -> Option<Observation> {
        T::table(&mut self.cluster)
            .get(name)
            .cloned()
            .map(|record| T::observation(Change::Replied(record)))
    }

    /// What a write at this version finds.
    fn at_version<T: Stored>(&mut self, object: &Meta) -> Result<T, Failure> {
        if self.chance(self.faults.conflict_share) {
            self.cluster.touch::<T>(&object.name);
        }
        match T::table(&mut self.cluster).get(&object.name) {
            Some(stored) if stored.version() == object.version => Ok(stored.clone()),
            _ => fail(FailureKind::Stale, "the object has been modified"),
        }
    }

    fn update<T: Stored>(&mut self, object: &Meta, edit: impl FnOnce(&mut T)) -> Reply {
        let mut record = self.at_version(object)?;
        edit(&mut record);
        Ok(Some(T::observation(Change::Replied(self.cluster.put(record)))))
    }

    pub(super) fn patch_node(&mut self, node: &Meta, patch: &Value) -> Reply {
        self.at_version::<Node>(node)?;
        let patched = wire::patched(&self.cluster.whole_nodes[&node.name], patch)?;
        Ok(Some(Node::observation(Change::Replied(self.cluster.put_node(patched)))))
    }

    /// Merges conditions by their types, as a strategic patch does.
    fn set_conditions(&mut self, node: &Meta, items: Vec<Value>) -> Reply {
        confirm(self.cluster.nodes.get(&node.name).is_some_and(|it| it.meta.uid == node.uid))?;
        let edited = self.cluster.edit_node(&node.name, |node| {
            let conditions = node.status.get_or_insert_default().conditions.get_or_insert_default();
            conditions.retain(|old| items.iter().all(|it| it["type"] != old.type_));
            let set = items.into_iter().filter(|it| it["$patch"] != "delete");
            conditions.extend(set.filter_map(|it| serde_json::from_value(it).ok()));
        });
        Ok(edited.map(|node| Observation::Node(Change::Replied(node))))
    }

    fn patch_status<T: Stored, S: Serialize + DeserializeOwned + Default + PartialEq>(
        &mut self,
        object: &Meta,
        status: fn(&mut T) -> &mut S,
        [from, to]: [&S; 2],
    ) -> Reply {
        let mut record = self.at_version(object)?;
        let patch = cyclops_controller::status_patch::of_status(from, to)
            .or_else(|error| fail(FailureKind::Refused, &error.to_string()))?;
        *status(&mut record) = wire::patched(status(&mut record), &patch)?;
        Ok(Some(T::observation(Change::Replied(self.cluster.put(record)))))
    }

    /// Changes a pod's membership, and does what the ReplicaSet's controller then would.
    fn release(&mut self, pod: &Meta, release: &Release, to: Membership) -> Reply {
        let Some(stored) =
            self.cluster.pods.get(&pod.uid).filter(|it| it.meta.version == pod.version)
        else {
            return fail(FailureKind::Stale, "the object has been modified");
        };
        let patched = Pod::from(wire::patched(&wire::pod(stored), &release.patch(to))?);
        let app = self.apps.iter().find(|app| app.owner.uid == release.replica_set);
        if patched.labels.get("app").is_none() && app.is_some_and(|app| app.needs_labels) {
            return fail(FailureKind::Refused, "a policy requires the label app");
        }
        let owner =
            app.filter(|app| app.template.labels == patched.labels).map(|it| it.owner.clone());
        let is_adopted = owner.is_some();
        let edited = self.cluster.edit(&pod.uid, |pod: &mut Pod| {
            (pod.labels, pod.release, pod.owner) =
                (patched.labels.clone(), patched.release.clone(), owner);
        });
        if is_adopted {
            self.drop_spare_pod(&pod.uid);
        }
        Ok(edited.map(|pod| Observation::Pod(Change::Replied(pod))))
    }

    fn delete_unchanged(&mut self, pod: &Meta) -> Reply {
        confirm(
            self.cluster.pods.get(&pod.uid).is_none_or(|stored| stored.meta.version == pod.version),
        )?;
        self.cluster.facts.push(Fact::Deleted(pod.uid.clone()));
        self.delete_pod(&pod.uid);
        Ok(None)
    }

    fn delete_claim(&mut self, namespace: &str, claim: &Meta) -> Reply {
        let key = format!("{namespace}/{}", claim.name);
        confirm(self.cluster.claims.get(&*key).is_none_or(|stored| stored.meta.uid == claim.uid))?;
        let volume = self
            .cluster
            .claims
            .get(&*key)
            .and_then(|claim| self.cluster.volumes.get(claim.volume.as_ref()?));
        let is_gone = |host: &str| {
            self.cloud
                .instances
                .values()
                .any(|instance| instance.node_name() == host && !instance.is_alive())
        };
        if volume.is_some_and(|volume| !volume.host.as_deref().is_some_and(is_gone)) {
            self.cluster.facts.push(Fact::ClaimDeleted(key.as_str().into()));
        }
        self.cluster.remove::<Claim>(&key);
        Ok(None)
    }

    fn evict(&mut self, uid: &Name, dry_run: bool) -> Reply {
        self.evictions_asked += 1;
        self.evict_by(Actor::Operator, uid, dry_run)
    }

    /// An eviction that the judge does not hold against the operator.
    pub(super) fn evict_for_another(&mut self, uid: &Name) {
        self.evict_by(Actor::Other, uid, false).ok();
    }

    fn evict_by(&mut self, by: Actor, uid: &Name, dry_run: bool) -> Reply {
        let Some(pod) = self.cluster.pods.get(uid).filter(|pod| !pod.is_terminating()) else {
            return Ok(None);
        };
        if let Some(app) = self.origin_of(pod).filter(|app| app.is_guarded) {
            if let Some(delay) = app.moves_when_asked.filter(|_| !dry_run) {
                let uid = uid.clone();
                self.after(delay, move |world| world.delete_pod(&uid));
            }
            return fail(FailureKind::Refused, "admission webhook \"guard\" denied the request");
        }
        let budgets: Vec<_> = self
            .cluster
            .budgets
            .values()
            .filter(|budget| budget.covers(pod) && pod.phase == PodPhase::Running)
            .collect();
        let charged = match budgets[..] {
            [] => None,
            [budget] if !pod.ready && budget.healthy >= budget.needed_healthy => None,
            [budget] if budget.disruptions_allowed > 0 => Some(budget.meta.uid.clone()),
            [_] => {
                return fail(
                    FailureKind::OverBudget,
                    "it would violate the pod's disruption budget.",
                );
            }
            _ => {
                return fail(FailureKind::Refused, "the pod has more than one PodDisruptionBudget");
            }
        };
        if !dry_run {
            let node = pod.node.as_ref().filter(|_| by == Actor::Operator);
            let skipped = node.and_then(|node| self.skipped_check(node));
            self.cluster.facts.extend(skipped.map(Fact::CheckSkipped));
            if let Some(budget) = charged {
                self.cluster.edit(&budget, |budget: &mut Pdb| budget.disruptions_allowed -= 1);
            }
            self.cluster.facts.extend((by == Actor::Operator).then(|| Fact::Evicted(uid.clone())));
            self.delete_pod(uid);
        }
        Ok(None)
    }
}
