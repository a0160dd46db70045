//! Maintenance in place: the Job controller, what the Jobs' containers do, and machines that reboot.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cyclops_api::{
    atlassian::v1::{CycleMethod, CycleNodeRequestSpec, CycleSettings, InPlace, keys},
    kube::ResourceExt,
    selector::match_labels,
};
use cyclops_plan::model::{
    Cycle, Job, JobEnd, JobTemplate, Name, Owner, Pod, PodPhase, PodTraits, Run,
};
use k8s_openapi::api::{batch::v1 as batch, core::v1 as core};

use super::{GROUP_LABEL, World};
use crate::judge::{Act, Fact};

const NAMESPACE: &str = "maintenance";

/// The time that a container takes to start, and the Job controller to notice its end.
const MOMENT: Duration = Duration::from_secs(1);

/// After a boot, a kubelet reports its Node this long before it corrects the status of its pods.
const PODS_STALE_FOR: Duration = Duration::from_secs(8);

/// How the machines and their Jobs behave.
#[derive(Clone, Debug)]
pub struct Maintenance {
    pub work_time: Duration,
    /// From the reboot Job's start until the machine goes down.
    pub reboot_delay: Duration,
    pub boot_time: Duration,
    pub reboot_pod: RebootPod,
    /// By node name.
    pub defects: BTreeMap<String, Defect>,
    /// Why admission refuses the Jobs' pods, if it does.
    pub refusal: Option<&'static str>,
    /// The node whose reboot stops the operator, or else the API server.
    pub operator_on: Option<String>,
    pub api_server_on: Option<String>,
    /// All that Jobs have done, in order.
    pub acts: Vec<(String, Act)>,
    /// What each Job was made as, by UID, until it has its pod.
    unstarted: BTreeMap<Name, core::PodSpec>,
    /// What each pod of a Job is to do, by UID.
    orders: BTreeMap<Name, Order>,
}

/// What becomes of a pod that reboots its own node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RebootPod {
    Succeeds,
    Fails,
    /// Its start was never reported, so the kubelet starts it again after the boot.
    RunsAgain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    ImageMissing,
    WorkFails,
    WorkHangs,
    /// The reboot Job fails, and the machine runs on.
    RebootFails,
    NeverReturns,
    /// The machine boots its old kernel.
    FallsBack,
    /// The machine comes back as another Node of the same name.
    Reinstalled,
}

#[derive(Clone, Debug)]
struct Order {
    job: Name,
    act: Act,
    node: String,
    boot_id: String,
    is_errand: bool,
}

impl Default for Maintenance {
    fn default() -> Self {
        Self {
            work_time: Duration::from_secs(20),
            reboot_delay: Duration::from_secs(2),
            boot_time: Duration::from_secs(30),
            reboot_pod: RebootPod::Succeeds,
            defects: BTreeMap::new(),
            refusal: None,
            operator_on: None,
            api_server_on: None,
            acts: Vec::new(),
            unstarted: BTreeMap::new(),
            orders: BTreeMap::new(),
        }
    }
}

impl Maintenance {
    /// The nodes that have had this done to them, in order.
    pub fn nodes_with(&self, act: Act) -> Vec<&str> {
        self.acts.iter().filter(|it| it.1 == act).map(|(node, _)| node.as_str()).collect()
    }
}

impl World {
    /// Turns the feature on, with the templates `work` and `reboot`, and the errand `bmc`.
    pub fn allow_maintenance(&mut self) {
        self.settings.maintenance_namespace = Some(NAMESPACE.to_owned());
        self.settings.publishes_conditions = true;
        for name in ["work", "reboot", "bmc"] {
            let spec = core::PodSpec {
                containers: vec![core::Container::default()],
                ..Default::default()
            };
            let pod = core::PodTemplateSpec { metadata: None, spec: Some(spec) };
            let meta = self.cluster.meta(name);
            self.cluster.put(JobTemplate { meta, pod, is_errand: Ok(name == "bmc") });
        }
    }

    /// A spec that patches and reboots every node with this group's label.
    pub fn spec_in_place(group: &str, concurrency: i64) -> CycleNodeRequestSpec {
        let limit = Duration::from_mins(10);
        let in_place = InPlace::default().with_work("work").with_reboot("reboot");
        let in_place = in_place.with_work_timeout(limit).with_reboot_timeout(limit);
        let settings = CycleSettings::new(CycleMethod::Drain).with_concurrency(concurrency);
        CycleNodeRequestSpec::default()
            .with_selector(match_labels([(GROUP_LABEL, group)]))
            .with_cycle_settings(settings.with_in_place(in_place))
    }

    /// The names of the records whose nodes are stranded in place.
    pub fn halted(&self) -> Vec<Name> {
        self.cluster
            .cycles
            .values()
            .filter(|it| it.is_halted())
            .map(|it| it.meta.name.clone())
            .collect()
    }

    /// Does what `kubectl cycle retry` does, and returns the new request's name.
    pub fn retry(&mut self, failed: &str) -> Result<String, String> {
        for name in self.halted() {
            self.cluster.edit(&name, |it: &mut Cycle| it.retry_asked = it.retries() + 1);
        }
        let others: Vec<_> = self.cluster.requests.values().cloned().collect();
        let (request, _) = cyclops_plan::retry::of(&self.cluster.requests[failed], &others)?;
        let (name, record) = (request.name_any(), request.annotations().get(keys::RECORD).cloned());
        self.submit(&name, request.spec);
        let skipped = self.cluster.requests[failed].directives.skipped.clone();
        self.cluster.edit(&name, |it: &mut cyclops_plan::model::Request| {
            it.remembered = record.and_then(|json| serde_json::from_str(&json).ok());
            it.directives.skipped = skipped;
        });
        Ok(name)
    }

    pub fn release_stranded(&mut self) {
        for name in self.halted() {
            self.cluster.edit(&name, |it: &mut Cycle| it.is_release_asked = true);
        }
    }

    pub(super) fn create_job(&mut self, mut job: batch::Job) -> Job {
        let meta = self.cluster.meta(&job.name_any());
        job.metadata.uid = Some(meta.uid.to_string());
        job.metadata.creation_timestamp = super::wire::metadata(&meta, "").creation_timestamp;
        let pod = job.spec.clone().and_then(|it| it.template.spec).unwrap_or_default();
        self.maintenance.unstarted.insert(meta.uid, pod);
        self.cluster.put(Job::from(job))
    }

    /// Deletes a Job in the background: its pod goes after it.
    pub fn delete_job(&mut self, key: &str) {
        let Some(uid) = self.cluster.jobs.get(key).map(|job| job.meta.uid.clone()) else { return };
        self.cluster.remove::<Job>(key);
        self.after(MOMENT, move |world| {
            let pods = world
                .cluster
                .pods
                .values()
                .filter(|it| it.owner.as_ref().is_some_and(|it| it.uid == uid));
            for (uid, phase) in pods.map(|it| (it.meta.uid.text(), it.phase)).collect::<Vec<_>>() {
                if phase == PodPhase::Finished {
                    world.cluster.remove::<Pod>(&uid);
                } else {
                    world.delete_pod(&uid);
                }
            }
        });
    }

    /// Gives each Job that has been resumed its one pod. An errand's waits until a node can take it.
    pub(super) fn run_jobs(&mut self) {
        for job in
            self.cluster.jobs.values().filter(|it| it.is_started).cloned().collect::<Vec<_>>()
        {
            let Some(spec) = self.maintenance.unstarted.get(&job.meta.uid) else { continue };
            let variable = |name: &str| {
                let mut all = spec.containers.iter().flat_map(|it| it.env.iter().flatten());
                all.find(|it| it.name == name).and_then(|it| it.value.clone()).unwrap_or_default()
            };
            let order = Order {
                job: job.meta.name.clone(),
                act: if job.meta.name.contains("/work-") { Act::Work } else { Act::Reboot },
                node: variable("CYCLOPS_NODE_NAME"),
                boot_id: variable("CYCLOPS_BOOT_ID"),
                is_errand: spec.node_name.is_none(),
            };
            let mut others = self
                .cluster
                .nodes
                .values()
                .filter(|it| it.takes_pods() && it.meta.name != order.node);
            let Some(node) = spec
                .node_name
                .as_ref()
                .map(Name::from)
                .or(others.next().map(|it| it.meta.name.clone()))
            else {
                continue;
            };
            self.maintenance.unstarted.remove(&job.meta.uid);
            let (uid, name) = (job.meta.uid.clone(), job.meta.name.to_string());
            let traits = PodTraits {
                namespace: NAMESPACE.into(),
                labels: [(keys::MAINTENANCE, "job")].into_iter().collect(),
                owner: Some(Arc::new(Owner { uid, kind: "Job".into(), name, is_custom: true })),
                runs_to_completion: true,
                run: Some(Run::UnderWay.into()),
                ..PodTraits::default()
            };
            let meta = self.cluster.meta(&job.meta.name.replace('/', "-"));
            self.maintenance.orders.insert(meta.uid.clone(), order);
            let pod = self.cluster.put(Pod {
                meta: meta.into(),
                node: Some(node),
                traits: traits.into(),
            });
            self.start_container(pod.meta.uid.text());
        }
    }

    /// Runs the container of a Job's pod, if that is what the pod is.
    pub(super) fn start_container(&mut self, pod: Name) {
        let Some(order) = self.maintenance.orders.get(&pod).cloned() else { return };
        self.after(MOMENT, move |world| {
            let is_due = |it: &Pod| it.phase == PodPhase::Pending && !it.is_terminating();
            if !world.has_kubelet(&pod) || !is_due(&world.cluster.pods[&pod]) {
                return;
            }
            let defect = world.maintenance.defects.get(&order.node).copied();
            if defect == Some(Defect::ImageMissing) {
                let stuck = Run::Stuck("ImagePullBackOff: no such tag".to_owned());
                return drop(world.cluster.edit(&pod, |it: &mut Pod| it.run = Some(stuck.into())));
            }
            match order.act {
                Act::Work => world.do_work(pod, &order.node, defect),
                Act::Reboot => world.do_reboot(&pod, order, defect),
            }
        });
    }

    fn note_act(&mut self, node: &str, act: Act) {
        self.maintenance.acts.push((node.to_owned(), act));
        self.cluster.facts.push(Fact::Maintained { node: node.into(), act });
    }

    fn do_work(&mut self, pod: Name, node: &str, defect: Option<Defect>) {
        self.note_act(node, Act::Work);
        self.cluster.edit(&pod, |it: &mut Pod| it.phase = PodPhase::Running);
        self.after(self.maintenance.work_time, move |world| match defect {
            Some(Defect::WorkHangs) => {}
            _ if !world.has_kubelet(&pod) => {}
            Some(Defect::WorkFails) => world.end_job(&pod, Some("E: no space left on device")),
            _ => world.end_job(&pod, None),
        });
    }

    fn do_reboot(&mut self, pod: &Name, order: Order, defect: Option<Defect>) {
        let is_same_boot = self
            .cluster
            .nodes
            .get(&*order.node)
            .is_some_and(|it| it.system.boot_id == order.boot_id);
        if !order.is_errand && !is_same_boot {
            return self.end_job(pod, None);
        }
        if defect == Some(Defect::RebootFails) {
            return self.end_job(pod, Some("systemctl: not found"));
        }
        self.note_act(&order.node, Act::Reboot);
        match self.maintenance.reboot_pod {
            RebootPod::Fails if !order.is_errand => self.end_job(pod, Some("killed")),
            RebootPod::RunsAgain if !order.is_errand => {}
            _ => self.end_job(pod, None),
        }
        self.after(self.maintenance.reboot_delay, move |world| world.reboot(&order.node));
    }

    /// Ends a Job's pod, unless that has ended already, and a moment later the Job.
    pub(super) fn end_job(&mut self, pod: &Name, failure: Option<&str>) {
        let is_running =
            self.cluster.pods.get(pod).is_some_and(|it| it.phase != PodPhase::Finished);
        let Some(order) = self.maintenance.orders.get(pod).filter(|_| is_running).cloned() else {
            return;
        };
        let run = failure.map_or(Run::Succeeded, |log| Run::Failed(format!("its log ends: {log}")));
        self.cluster
            .edit(pod, |it: &mut Pod| (it.phase, it.run) = (PodPhase::Finished, Some(run.into())));
        let failure = failure.map(|_| "Job has reached the specified backoff limit".to_owned());
        self.after(MOMENT, move |world| {
            let end = JobEnd { at: world.now(), failure };
            world.cluster.edit(&order.job, |job: &mut Job| job.end = Some(end));
        });
    }

    /// The machine goes down, and boots again unless it has a defect that keeps it from that.
    pub fn reboot(&mut self, node: &str) {
        let (name, boot_time) = (node.to_owned(), self.maintenance.boot_time);
        self.cut_power(node);
        if self.maintenance.operator_on.as_deref() == Some(node) {
            self.stop_operator();
            self.after(boot_time + PODS_STALE_FOR, Self::start_operator);
        }
        if self.maintenance.api_server_on.as_deref() == Some(node) {
            self.cut_off_operator(boot_time);
        }
        self.after(boot_time, move |world| match world.maintenance.defects.get(&name) {
            Some(Defect::NeverReturns) => {}
            Some(Defect::Reinstalled) => world.reinstall(&name),
            _ => world.boot(&name),
        });
    }

    /// The kubelet reports a new boot ID and Ready in one status, and only later the truth about its pods.
    pub fn boot(&mut self, node: &str) {
        let is_patched = self.maintenance.nodes_with(Act::Work).contains(&node)
            && self.maintenance.defects.get(node) != Some(&Defect::FallsBack);
        let boot_id = format!("boot-{}", self.elapsed.as_micros());
        self.unpowered.remove(node);
        self.cluster.edit_node(node, |node| {
            let info = node.status.get_or_insert_default().node_info.get_or_insert_default();
            (info.boot_id, info.kernel_version) =
                (boot_id, if is_patched { "6.2" } else { "6.1" }.into());
        });
        self.set_ready(node, true);
        let (pods, name): (Vec<_>, _) =
            (self.cluster.pods_on(node).cloned().collect(), node.to_owned());
        for pod in &pods {
            if pod.phase == PodPhase::Running {
                self.end_job(&pod.meta.uid.text(), Some("the node was rebooted"));
            }
            self.start_container(pod.meta.uid.text());
        }
        let stale = pods.iter().map(|it| it.meta.uid.text()).collect();
        self.after(PODS_STALE_FOR, move |world| world.resume_pods(&name, stale));
    }

    fn reinstall(&mut self, node: &str) {
        let instance = self
            .cluster
            .nodes
            .get(node)
            .and_then(|it| self.cloud.instance(&it.provider_id))
            .cloned();
        self.delete_node(node);
        if let Some(instance) = instance {
            self.register(&instance);
        }
    }
}
