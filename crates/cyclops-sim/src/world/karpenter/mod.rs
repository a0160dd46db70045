//! Karpenter, in the order of changes that the lab has seen of the real one. It provisions for no
//! pending pod.

mod claims;

use std::time::Duration;

use cyclops_api::atlassian::v1::keys;
use cyclops_plan::model::{Name, Node, Pod};
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::Time};

pub use self::claims::{Claim, Karpenter, Launching, Pool};
use super::World;
use crate::aws::{Actor, Instance, Power};

const INITIALIZED: &str = "karpenter.sh/initialized";
const FINALIZER: &str = "karpenter.sh/termination";

const LAUNCH_TAKES: Duration = Duration::from_secs(2);
const LAUNCH_TIMEOUT: Duration = Duration::from_mins(5);
const REGISTRATION_TIMEOUT: Duration = Duration::from_mins(15);
const SHORTEST_DRAIN: Duration = Duration::from_secs(5);

/// How long a decision to consolidate must stay right before it is carried out.
const VALIDATION: Duration = Duration::from_secs(15);

impl World {
    /// Makes the group a NodePool, with a claim for each of its instances.
    pub fn hand_to_karpenter(&mut self, group: &str, pool: Pool) {
        self.cloud.edit_group(group, |it| {
            (it.is_on_demand, it.has_load_balancer, it.hook_time) = (true, false, Duration::ZERO);
            it.image.weight = 1;
        });
        for instance in self.cloud.members(group) {
            let claim = Claim {
                instance: Some(instance.id.clone()),
                image: instance.image.version,
                is_original: true,
                ..Claim::of(group, self.elapsed)
            };
            self.karpenter.claims.insert(instance.node_name(), claim);
        }
        self.karpenter.pools.insert(group.to_owned(), pool);
        self.run_karpenter();
    }

    /// Deletes the node's claim as its expiry does, whatever shields it.
    pub fn expire(&mut self, node: &str) {
        let id = self.cluster.nodes.get(node).and_then(|it| self.cloud.instance(&it.provider_id));
        let id = id.map(|instance| instance.id.clone());
        if let Some(claim) =
            self.karpenter.claims.values_mut().find(|it| id.is_some() && it.instance == id)
        {
            claim.delete(&mut self.cloud, Actor::Other, self.elapsed);
        }
    }

    /// Has Karpenter find the node underused. It deletes the claim unless something shields the node.
    pub fn consolidate(&mut self, node: &str) {
        if self.cluster.nodes.get(node).is_some_and(|it| self.is_disruptable(it)) {
            self.expire(node);
        }
    }

    fn is_disruptable(&self, node: &Node) -> bool {
        let mut pods = self.cluster.pods_on(&node.meta.name);
        node.labels.get(INITIALIZED).is_some()
            && !node.do_not_disrupt
            && !pods.any(|pod| pod.undisruptable_until > Some(self.now()))
    }

    pub(super) fn run_karpenter(&mut self) {
        for (name, pool) in &self.karpenter.pools.clone() {
            let staying = self.karpenter.claims_of(name).filter(|(_, it)| it.deleted.is_none());
            if pool.replicas.is_some_and(|replicas| staying.count() < replicas as usize) {
                let claim = Claim {
                    image: self.cloud.groups[name].image.version,
                    ..Claim::of(name, self.elapsed)
                };
                self.karpenter.claims.insert(format!("{name}-{}", self.elapsed.as_micros()), claim);
            }
        }
        for (name, mut claim) in self.karpenter.claims.clone() {
            let instance = claim.instance.as_ref().map(|id| self.cloud.instances[id].clone());
            let stays = match instance {
                None => self.launch_claim(&mut claim),
                Some(instance) => self.follow_claim(&mut claim, &instance),
            };
            if stays {
                self.karpenter.claims.insert(name, claim);
            } else {
                self.karpenter.claims.remove(&name);
            }
        }
    }

    /// Returns whether the claim stays.
    fn launch_claim(&mut self, claim: &mut Claim) -> bool {
        let age = self.elapsed.saturating_sub(claim.created);
        let can_launch = self.cloud.groups[&claim.pool].can_launch;
        match self.karpenter.pools[&claim.pool].launching {
            _ if claim.deleted.is_some() => false,
            _ if age < LAUNCH_TAKES => true,
            Launching::Hangs => age < LAUNCH_TIMEOUT,
            _ if !can_launch => false,
            Launching::LacksCapacity => false,
            Launching::LacksOldType if !claim.is_type_open => false,
            Launching::Works | Launching::LacksOldType => {
                let (zone, owner) = (claim.zone.as_deref(), claim.owner.as_deref());
                claim.instance = Some(self.cloud.launch_on_demand(&claim.pool, zone, owner));
                true
            }
        }
    }

    /// Returns whether the claim stays.
    fn follow_claim(&mut self, claim: &mut Claim, instance: &Instance) -> bool {
        let name = Name::from(instance.node_name());
        let node = self.cluster.nodes.get(&name).cloned();
        if instance.power == Power::Terminated {
            if node.is_some() {
                self.remove_node(&name);
            }
            return false;
        }
        let is_lost = match &node {
            Some(node) => node.deleting || self.follow_emptiness(claim, node),
            None => claim.created + REGISTRATION_TIMEOUT < self.elapsed,
        };
        if is_lost || !instance.is_alive() {
            claim.delete(&mut self.cloud, Actor::Other, self.elapsed);
        }
        match (&node, claim.deleted) {
            (Some(node), None) => self.register_claim(claim, node),
            (None, None) => {}
            (node, Some(deleted)) => {
                let is_drained = node.as_ref().is_none_or(|node| self.drain_for_karpenter(node));
                if is_drained && deleted + SHORTEST_DRAIN <= self.elapsed {
                    self.cloud.shut_down(&instance.id);
                }
            }
        }
        true
    }

    /// Says whether the node has been empty and unshielded for long enough to be consolidated.
    fn follow_emptiness(&self, claim: &mut Claim, node: &Node) -> bool {
        let is_due = self.karpenter.pools[&claim.pool].consolidates
            && !claim.is_original
            && self.is_disruptable(node)
            && !self.cluster.pods_on(&node.meta.name).any(Pod::must_leave);
        claim.empty_since = claim.empty_since.or(Some(self.elapsed)).filter(|_| is_due);
        claim.empty_since.is_some_and(|since| since + VALIDATION <= self.elapsed)
    }

    /// The claim's annotations are copied to its Node once.
    fn register_claim(&mut self, claim: &Claim, node: &Node) {
        if node.finalizers.is_empty() {
            self.cluster.edit_node(&node.meta.name, |node| {
                let meta = &mut node.metadata;
                meta.finalizers = Some(vec![FINALIZER.to_owned()]);
                meta.labels
                    .get_or_insert_default()
                    .insert(keys::KARPENTER_POOL.into(), claim.pool.clone());
                let marks = claim.owner.iter().flat_map(|owner| {
                    [
                        (keys::MARKED_BY, &**owner),
                        (keys::KARPENTER_SHIELDED, "true"),
                        (keys::KARPENTER_DO_NOT_DISRUPT, "true"),
                    ]
                });
                meta.annotations
                    .get_or_insert_default()
                    .extend(marks.map(|(key, it)| (key.into(), it.into())));
            });
        }
        if node.ready && node.taints.is_empty() && node.labels.get(INITIALIZED).is_none() {
            self.cluster.edit_node(&node.meta.name, |node| {
                node.metadata
                    .labels
                    .get_or_insert_default()
                    .insert(INITIALIZED.into(), "true".into());
            });
        }
    }

    /// Deletes and taints the Node, and evicts what its PodDisruptionBudgets allow. Returns whether it
    /// is drained.
    fn drain_for_karpenter(&mut self, node: &Node) -> bool {
        let key = "karpenter.sh/disrupted";
        if node.taints.iter().all(|taint| taint.key != key) {
            let now = self.now();
            self.cluster.edit_node(&node.meta.name, |node| {
                node.metadata.deletion_timestamp.get_or_insert(Time(now));
                let taint = core::Taint {
                    key: key.into(),
                    effect: "NoSchedule".into(),
                    ..Default::default()
                };
                node.spec.get_or_insert_default().taints.get_or_insert_default().push(taint);
            });
        }
        let tolerates = |pod: &Pod| pod.constraints.tolerations.iter().any(|it| it.key.is_empty());
        let pods =
            self.cluster.pods_on(&node.meta.name).filter(|pod| pod.must_leave() && !tolerates(pod));
        let pods: Vec<_> = pods.map(|pod| pod.meta.uid.text()).collect();
        for uid in &pods {
            self.evict_for_another(uid);
        }
        let waited = self.cluster.whole_nodes[&node.meta.name].metadata.deletion_timestamp.as_ref();
        let is_overdue = waited.is_some_and(|it| it.0 + Karpenter::GRACE_PERIOD < self.now());
        pods.is_empty() || !node.ready || is_overdue
    }
}
