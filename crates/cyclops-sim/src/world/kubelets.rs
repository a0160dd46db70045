//! Kubelets and the node lifecycle controller, in the order of changes that the lab has recorded of
//! the real ones.

use std::time::Duration;

use cyclops_plan::{
    Timestamp,
    model::{Attachment, Meta, Name, Node, Pod, PodPhase, Residence},
};
use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{ObjectMeta, Time},
    },
};

use super::{GROUP_LABEL, World, wire};
use crate::aws::{Instance, Machine, Power};

const STARTING: &str = "starting";

const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// The time from a Node's registration until it is Ready.
const READY_AFTER: Duration = Duration::from_millis(300);

/// The time from the end of a pod's containers until its kubelet removes it.
const REMOVED_AFTER: Duration = Duration::from_secs(1);

const FORCED_DETACH_TAKES: Duration = Duration::from_secs(5);

/// The default `--node-monitor-grace-period`.
const MISSED_AFTER: Duration = Duration::from_secs(50);

/// How long a pod tolerates an unreachable node by default.
const TOLERATED_FOR: Duration = Duration::from_mins(5);

fn readiness(is_ready: bool, since: Timestamp) -> core::NodeCondition {
    core::NodeCondition {
        type_: "Ready".to_owned(),
        status: if is_ready { "True" } else { "Unknown" }.to_owned(),
        last_transition_time: Some(Time(since)),
        ..Default::default()
    }
}

impl World {
    pub(super) fn register(&mut self, instance: &Instance) {
        let (name, machine) = (instance.node_name(), instance.image.machine);
        if machine == Machine::NeverJoins {
            return;
        }
        let labels = [
            (GROUP_LABEL, &*instance.group),
            ("image", &instance.image.version.to_string()),
            ("topology.kubernetes.io/zone", &instance.zone),
        ];
        let (meta, id) = (self.cluster.meta(&name), instance.id.clone());
        self.unpowered.remove(&name);
        self.add_node(&meta, &instance.provider_id(), &labels);
        if machine == Machine::Healthy {
            let again = name.clone();
            self.after(READY_AFTER, move |world| {
                if world.cloud.instances[&id].power == Power::Running
                    && !world.unpowered.contains_key(&name)
                {
                    world.set_ready(&name, true);
                }
            });
            self.after(Duration::from_secs(1), move |world| world.lift_start_up_taint(&again));
        }
    }

    /// Registers a node that is not Ready and has a start-up taint.
    pub(super) fn add_node(&mut self, meta: &Meta, provider_id: &str, labels: &[(&str, &str)]) {
        let labels = labels.iter().copied().chain([("kubernetes.io/hostname", &*meta.name)]);
        let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).collect());
        let taint =
            core::Taint { key: STARTING.into(), effect: "NoSchedule".into(), ..Default::default() };
        let address =
            core::NodeAddress { type_: "InternalIP".into(), address: meta.name.to_string() };
        self.cluster.put_node(core::Node {
            metadata: ObjectMeta { labels, ..wire::metadata(meta, "") },
            spec: Some(core::NodeSpec {
                provider_id: Some(provider_id.to_owned()),
                taints: Some(vec![taint]),
                ..Default::default()
            }),
            status: Some(core::NodeStatus {
                addresses: Some(vec![address]),
                allocatable: Some(
                    [("cpu", "64"), ("pods", "110")]
                        .map(|(name, it)| (name.into(), Quantity(it.into())))
                        .into(),
                ),
                conditions: Some(vec![readiness(false, meta.created)]),
                node_info: Some(core::NodeSystemInfo {
                    boot_id: format!("boot-{}", self.elapsed.as_micros()),
                    kernel_version: "6.1".to_owned(),
                    ..Default::default()
                }),
                ..Default::default()
            }),
        });
    }

    pub(super) fn lift_start_up_taint(&mut self, node: &str) {
        self.cluster.edit_node(node, |node| {
            let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
            taints.retain(|taint| taint.key != STARTING);
        });
    }

    /// Changes the Node's condition, and nothing else.
    pub fn set_ready(&mut self, node: &str, is_ready: bool) {
        let now = self.in_whole_seconds(Duration::ZERO).unwrap_or_default();
        if self.cluster.nodes.get(node).is_some_and(|node| node.ready != is_ready) {
            self.cluster.edit_node(node, |node| {
                let conditions =
                    node.status.get_or_insert_default().conditions.get_or_insert_default();
                conditions.retain(|it| it.type_ != "Ready");
                conditions.push(readiness(is_ready, now));
            });
        }
    }

    /// The machine dies. The cloud does not notice, and for a while its Node stays Ready.
    pub fn cut_power(&mut self, node: &str) {
        let (name, since) = (node.to_owned(), self.elapsed);
        self.unpowered.entry(name.clone()).or_insert(since);
        self.after(MISSED_AFTER, move |world| {
            if world.unpowered.get(&name) == Some(&since) {
                world.silence(&name);
            }
        });
    }

    /// A machine that has lost power boots again.
    pub fn power_on(&mut self, node: &str) {
        let instance =
            self.cluster.nodes.get(node).and_then(|node| self.cloud.instance(&node.provider_id));
        let can_boot = instance
            .is_some_and(|it| it.power == Power::Running && it.image.machine == Machine::Healthy);
        if !can_boot || self.unpowered.remove(node).is_none() {
            return;
        }
        self.set_ready(node, true);
        self.resume_pods(node, self.cluster.pods_on(node).map(|it| it.meta.uid.text()).collect());
    }

    /// What a kubelet does about the pods that it finds when it starts.
    pub(super) fn resume_pods(&mut self, node: &str, pods: Vec<Name>) {
        for uid in pods {
            let Some(pod) = self.cluster.pods.get(&uid).cloned() else { continue };
            if pod.is_terminating() {
                self.stop_pod(pod.meta.uid.text());
            } else if pod.phase != PodPhase::Finished {
                self.cluster.edit(&pod.meta.uid.text(), |pod: &mut Pod| pod.ready = false);
                self.run_pod(&pod, node);
            }
        }
    }

    /// The node's kubelet has stopped answering, and the node lifecycle controller has noticed.
    pub fn silence(&mut self, node: &str) {
        let (now, name) = (self.now(), node.to_owned());
        let since = *self.unpowered.entry(name.clone()).or_insert(self.elapsed);
        self.set_ready(node, false);
        for uid in self.cluster.pods_on(node).map(|pod| pod.meta.uid.text()).collect::<Vec<_>>() {
            self.cluster.edit(&uid, |pod: &mut Pod| {
                (pod.ready, pod.unready_since) = (false, pod.unready_since.or(Some(now)))
            });
        }
        self.after(TOLERATED_FOR, move |world| {
            if world.unpowered.get(&name) == Some(&since) {
                let pods = world.cluster.pods_on(&name).filter(|pod| pod.must_leave());
                for uid in pods.map(|pod| pod.meta.uid.text()).collect::<Vec<_>>() {
                    world.delete_pod(&uid);
                }
            }
        });
    }

    /// A kubelet is among the first things that a shutdown stops.
    pub(super) fn has_kubelet(&self, pod: &str) -> bool {
        let node =
            self.cluster.pods.get(pod).and_then(|pod| self.cluster.nodes.get(pod.node.as_ref()?));
        node.is_some_and(|node| {
            node.ready
                && !self.unpowered.contains_key(&*node.meta.name)
                && self.cloud.instance(&node.provider_id).is_none_or(Instance::is_alive)
        })
    }

    /// Runs a pod that has been bound to the node.
    pub(super) fn run_pod(&mut self, pod: &Pod, node: &str) {
        let Some(app) = self.app_of(pod).filter(|app| !app.never_starts) else { return };
        let image =
            self.cluster.nodes.get(node).and_then(|it| it.labels.get("image")?.parse().ok());
        let works = image.is_some_and(|image: u32| image <= app.works_up_to_image);
        let uid = pod.meta.uid.text();
        self.after(app.start_time, move |world| {
            let now = world.now();
            if world.has_kubelet(&uid) && world.cluster.pods[&uid].phase != PodPhase::Finished {
                world.cluster.edit(&uid, |pod: &mut Pod| {
                    (pod.phase, pod.ready, pod.unready_since) =
                        (PodPhase::Running, works, (!works).then_some(now));
                    pod.meta = pod.meta.clone().started_at(Some(now));
                });
            }
        });
    }

    /// Deletes a pod gracefully.
    pub fn delete_pod(&mut self, uid: &Name) {
        let Some(pod) = self.cluster.pods.get(uid).filter(|pod| !pod.is_terminating()) else {
            return;
        };
        if pod.node.is_none() {
            return self.cluster.remove::<Pod>(uid);
        }
        let stop_time = self.app_of(pod).map(|app| app.stop_time).unwrap_or_default();
        let deadline = self.in_whole_seconds(GRACE_PERIOD.max(stop_time));
        self.cluster.edit(uid, |pod: &mut Pod| pod.deletion_deadline = deadline);
        let uid = uid.clone();
        self.after(stop_time, move |world| world.stop_pod(uid));
    }

    /// A kubelet reports that a pod has finished, and deletes it for good only after that.
    fn stop_pod(&mut self, uid: Name) {
        let hangs = |pod| self.app_of(pod).is_some_and(|app| app.never_stops);
        if !self.has_kubelet(&uid) || hangs(&self.cluster.pods[&uid]) {
            return;
        }
        self.end_job(&uid, Some("its pod was deleted"));
        self.cluster
            .edit(&uid, |pod: &mut Pod| (pod.phase, pod.ready) = (PodPhase::Finished, false));
        self.after(REMOVED_AFTER, move |world| {
            if !world.has_kubelet(&uid) {
                return;
            }
            if world.cluster.pods[&uid].finalizer.is_none() {
                return world.remove_pod(uid);
            }
            let deadline = world.in_whole_seconds(Duration::ZERO);
            world.cluster.edit(&uid, |pod: &mut Pod| pod.deletion_deadline = deadline);
        });
    }

    fn in_whole_seconds(&self, time: Duration) -> Option<Timestamp> {
        Timestamp::from_second(self.now().as_second()).and_then(|now| now.checked_add(time)).ok()
    }

    fn remove_pod(&mut self, uid: Name) {
        let owner = self.cluster.pods.get(&uid).and_then(|pod| pod.owner.as_ref());
        let app = self.apps.iter_mut().find(|app| Some(&app.owner) == owner);
        let (detach_time, reaction_time) = app.map_or_else(Default::default, |app| {
            app.idle_until = self.elapsed + app.reaction_time;
            (app.detach_time, app.reaction_time)
        });
        self.cluster.remove::<Pod>(&uid);
        self.after(detach_time, move |world| world.cluster.remove::<Attachment>(&uid));
        if !reaction_time.is_zero() {
            self.after(reaction_time, Self::reconcile);
        }
    }

    /// What Kubernetes does about a node that is out of service.
    pub(super) fn detach_from(&mut self, node: &Name) {
        let attached = self.cluster.attachments.values().filter(|it| it.node == *node);
        for name in attached.map(|it| it.meta.name.clone()).collect::<Vec<_>>() {
            self.after(FORCED_DETACH_TAKES, move |world| world.cluster.remove::<Attachment>(&name));
        }
    }

    /// Deletes a Node. Its pods are collected a little later.
    pub(super) fn remove_node(&mut self, name: &Name) {
        let instance =
            self.cluster.nodes.get(name).and_then(|it| self.cloud.instance(&it.provider_id));
        if self.reuses_names && instance.is_some_and(|it| it.power == Power::Terminated) {
            self.cloud.free_names.push(name.to_string());
        }
        self.cluster.remove::<Node>(name);
        self.cluster.whole_nodes.remove(name);
        let orphans: Vec<_> =
            self.cluster.pods_on(name).map(|pod| (pod.meta.uid.text(), pod.residence)).collect();
        for (uid, residence) in orphans {
            let delay = Duration::from_secs(if residence == Residence::Movable { 40 } else { 1 });
            self.after(delay, move |world| world.remove_pod(uid));
        }
    }
}
