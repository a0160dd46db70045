//! Groups and instances, and how instances change as time passes.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::RangeInclusive,
    time::Duration,
};

use super::{Actor, CloudFact, REGION, TargetGroup};

/// How long an instance of a warm pool runs on once it has booted.
const WARMS_FOR: Duration = Duration::from_secs(3);

pub struct Cloud {
    pub groups: BTreeMap<String, Group>,
    /// The instances, by instance ID.
    pub instances: BTreeMap<String, Instance>,
    /// The target groups, by name.
    pub target_groups: BTreeMap<String, TargetGroup>,
    /// Images that have been deregistered, whose instances cannot be attached to a group.
    pub deleted_images: BTreeSet<u32>,
    /// IAM actions that the caller lacks, such as `UpdateAutoScalingGroup`.
    pub denied: BTreeSet<&'static str>,
    /// The caller may terminate only instances with the tag `aws:autoscaling:groupName`.
    pub is_limited_by_group_tag: bool,
    /// Groups that the caller may not even read, as when the keys of their account are revoked.
    pub locked: BTreeSet<String>,
    /// Names of nodes that have gone. A private address, and so the name, can come round again.
    pub(crate) free_names: Vec<String>,
    /// The share of calls that are throttled.
    pub throttled_share: f64,
    /// The share of changes that are made, but answered with a server error.
    pub unanswered_share: f64,
    pub shutdown_time: Duration,
    /// Each shutdown takes up to this much longer.
    pub shutdown_spread: Duration,
    /// How long classic load balancers keep an instance Detaching.
    pub connection_draining: Duration,
    /// The number of calls of each action.
    pub calls: BTreeMap<&'static str, usize>,
    /// Since when each group has been off its size.
    pub(super) off_size: BTreeMap<String, Duration>,
    /// Since when each group's zones have been uneven.
    pub(super) uneven: BTreeMap<String, Duration>,
    pub(super) now: Duration,
    pub(super) rng: fastrand::Rng,
    /// Apart, so that the boot times do not depend on how often the cloud is called.
    boots: fastrand::Rng,
    shutdowns: fastrand::Rng,
    /// How long each termination took, in their order.
    pub shutdown_times: Vec<Duration>,
    pub(super) facts: Facts,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent settings")]
pub struct Group {
    pub name: String,
    pub size: u32,
    pub min_size: u32,
    pub max_size: u32,
    pub zones: Vec<String>,
    /// The image of the instances that the group launches from now on.
    pub image: Image,
    pub boot_time: RangeInclusive<Duration>,
    /// False while EC2 has no capacity for it.
    pub can_launch: bool,
    /// The suspended processes, such as `Launch`.
    pub suspended: BTreeSet<&'static str>,
    /// The image that a running instance refresh brings.
    pub refresh: Option<Image>,
    /// EKS or CloudFormation, whichever its tags name, is updating the group.
    pub is_updating: bool,
    pub has_warm_pool: bool,
    /// The group stands for a NodePool, and does nothing by itself.
    pub is_on_demand: bool,
    /// How long the group takes to notice that it is off its size.
    pub reaction_time: Duration,
    /// How long a lifecycle hook holds each member that the group terminates.
    pub hook_time: Duration,
    /// That hook abandons, and the group then retains the instance.
    pub retains: bool,
    /// A hook holds each launch until its machine is healthy, or for this long, and then abandons it.
    pub launch_hook_time: Option<Duration>,
    /// The group has a classic load balancer.
    pub has_load_balancer: bool,
    /// The group's size is in vCPUs, and its members report no weights.
    pub counts_vcpus: bool,
    /// How it names the version of its launch template: `$Latest`, `$Default` or a number.
    pub template_version: String,
    /// Versions of that template which are later than the one that it launches.
    pub drafts: u32,
    pub tags: BTreeMap<String, String>,
    /// The keys of the tags that new instances get.
    pub propagated: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    /// The version of the launch template.
    pub version: u32,
    /// What the parameter holds, if the template takes its AMI from one.
    pub parameter: Option<u32>,
    pub machine: Machine,
    /// How much each of its instances counts for in a group's size.
    pub weight: u32,
    /// The attribute that keeps EC2 from terminating its instances, such as `disableApiStop`.
    pub protection: Option<&'static str>,
}

/// What becomes of an instance once it has booted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Healthy,
    NeverReady,
    NeverJoins,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    /// The count of launches up to its own.
    pub number: u32,
    name: String,
    pub zone: String,
    /// The group that launched it.
    pub group: String,
    /// `None` while it is not a member.
    pub lifecycle: Option<Lifecycle>,
    pub power: Power,
    /// The instance is protected from scale-in.
    pub is_protected: bool,
    /// The instance is `Pending:Wait` or `Terminating:Retained`.
    pub is_held: bool,
    /// The instance came into service while `AddToLoadBalancer` was suspended.
    pub(super) missed_registration: bool,
    pub image: Image,
    /// Until when a lifecycle hook holds the instance.
    hooked_until: Option<Duration>,
    pub launched: Duration,
    pub boot_time: Duration,
    /// When the instance's power changes next.
    pub(super) due: Duration,
    /// When the instance ceases to be Pending.
    pub(super) in_service_at: Duration,
    /// When the instance was, or will be, let go of by its group.
    pub(super) detached: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Pending,
    InService,
    Standby,
    Detaching,
    Terminating,
    Warmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Booting,
    Running,
    Stopped,
    ShuttingDown,
    Terminated,
}

type Witness = Box<dyn Fn(&CloudFact) + Send>;

#[derive(Default)]
pub(super) struct Facts {
    queue: Vec<CloudFact>,
    /// Set by any change, even one that yields no fact.
    pub(super) has_changed: bool,
    /// Hears each fact at once, before anyone can act on it.
    witness: Option<Witness>,
}

impl Facts {
    pub(super) fn push(&mut self, fact: CloudFact) {
        self.witness.iter().for_each(|witness| witness(&fact));
        self.queue.push(fact);
        self.has_changed = true;
    }
}

impl Group {
    /// A group across three zones, with room to grow and shrink.
    pub fn new(name: &str, size: u32) -> Self {
        Self {
            name: name.to_owned(),
            size,
            min_size: 0,
            max_size: size * 2,
            zones: ["a", "b", "c"].map(|letter| format!("{REGION}{letter}")).into(),
            image: Image {
                version: 1,
                parameter: None,
                machine: Machine::Healthy,
                weight: 1,
                protection: None,
            },
            boot_time: Duration::from_millis(500)..=Duration::from_millis(1500),
            can_launch: true,
            suspended: BTreeSet::new(),
            refresh: None,
            is_updating: false,
            has_warm_pool: false,
            is_on_demand: false,
            reaction_time: Duration::ZERO,
            hook_time: Duration::ZERO,
            retains: false,
            launch_hook_time: None,
            has_load_balancer: false,
            counts_vcpus: false,
            template_version: "$Default".to_owned(),
            drafts: 0,
            tags: BTreeMap::new(),
            propagated: BTreeSet::new(),
        }
    }

    #[must_use]
    pub fn with_limits(self, min_size: u32, max_size: u32) -> Self {
        Self { min_size, max_size, ..self }
    }

    #[must_use]
    pub fn suspending(mut self, process: &'static str) -> Self {
        self.suspended.insert(process);
        self
    }

    pub fn is_suspended(&self, process: &str) -> bool {
        self.suspended.contains(process)
    }

    pub(super) fn launches(&self) -> bool {
        self.can_launch && !self.is_suspended("Launch")
    }

    pub fn rebalances(&self) -> bool {
        self.zones.len() > 1 && !self.is_suspended("AZRebalance")
    }
}

impl Instance {
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn node_name(&self) -> String {
        self.name.clone()
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.power, Power::ShuttingDown | Power::Terminated)
    }

    /// Whether the instance counts towards its group's size.
    pub fn counts(&self) -> bool {
        matches!(self.lifecycle, Some(Lifecycle::Pending | Lifecycle::InService))
    }
}

impl Cloud {
    pub fn new(seed: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            instances: BTreeMap::new(),
            target_groups: BTreeMap::new(),
            deleted_images: BTreeSet::new(),
            is_limited_by_group_tag: false,
            denied: BTreeSet::new(),
            locked: BTreeSet::new(),
            free_names: Vec::new(),
            throttled_share: 0.0,
            unanswered_share: 0.0,
            shutdown_time: Duration::from_millis(200),
            shutdown_spread: Duration::ZERO,
            connection_draining: Duration::from_secs(3),
            calls: BTreeMap::new(),
            off_size: BTreeMap::new(),
            uneven: BTreeMap::new(),
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            boots: fastrand::Rng::with_seed(seed).fork(),
            shutdowns: fastrand::Rng::with_seed(!seed),
            shutdown_times: Vec::new(),
            facts: Facts::default(),
        }
    }

    /// Adds a group whose instances are up already.
    pub fn add_group(&mut self, group: Group) {
        let (name, size, max_size) = (group.name.clone(), group.size, group.max_size);
        let at_once = Group { boot_time: Duration::ZERO..=Duration::ZERO, ..group.clone() };
        self.groups.insert(name.clone(), group);
        self.resize(&name, size, max_size, Actor::Other);
        while self.capacity(&name) < size {
            self.launch(&at_once);
        }
        self.advance(self.now);
    }

    pub fn edit_group(&mut self, name: &str, edit: impl FnOnce(&mut Group)) {
        self.groups.get_mut(name).map(edit);
        self.facts.has_changed = true;
    }

    /// Edits the instance of the node with this name.
    pub fn edit_instance(&mut self, node: &str, edit: impl FnOnce(&mut Instance)) {
        self.instances.values_mut().find(|instance| instance.node_name() == node).map(edit);
        self.facts.has_changed = true;
    }

    /// Gives the group a new image, which is the usual reason to replace its nodes.
    pub fn release_image(&mut self, group: &str, machine: Machine) {
        self.edit_group(group, |group| {
            group.image = Image { version: group.image.version + 1, machine, ..group.image }
        });
    }

    pub fn resize(&mut self, name: &str, size: u32, max_size: u32, by: Actor) {
        self.edit_group(name, |group| (group.size, group.max_size) = (size, max_size));
        self.facts.push(CloudFact::Sized { group: name.to_owned(), size, max_size, by });
    }

    pub fn members<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Instance> {
        self.instances
            .values()
            .filter(move |instance| instance.group == group && instance.lifecycle.is_some())
    }

    /// Looks an instance up by instance ID or provider ID.
    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.instances.get(id.rsplit('/').next()?)
    }

    pub fn terminate(&mut self, id: &str, by: Actor) {
        if let Some(instance) = self.instances.get_mut(id).filter(|instance| instance.is_alive()) {
            let time = self.shutdown_time + self.shutdown_spread.mul_f64(self.shutdowns.f64());
            self.shutdown_times.push(time);
            (instance.power, instance.due) = (Power::ShuttingDown, self.now + time);
            instance.lifecycle = instance.lifecycle.map(|_| Lifecycle::Terminating);
            (instance.is_held, instance.hooked_until) = (false, None);
            self.facts.push(CloudFact::Terminating { instance: instance.provider_id(), by });
        }
    }

    /// The instance's end is decided, and it runs on until [`Self::shut_down`].
    pub(crate) fn doom(&mut self, id: &str, by: Actor) {
        if let Some(instance) = self.instances.get_mut(id).filter(|instance| instance.is_alive()) {
            instance.lifecycle = Some(Lifecycle::Terminating);
            self.facts.push(CloudFact::Terminating { instance: instance.provider_id(), by });
        }
    }

    pub(crate) fn shut_down(&mut self, id: &str) {
        if let Some(instance) = self.instances.get_mut(id).filter(|instance| instance.is_alive()) {
            (instance.power, instance.due) = (Power::ShuttingDown, self.now + self.shutdown_time);
        }
    }

    /// Terminates a member as its group does, after its load balancers and its lifecycle hook.
    pub(super) fn retire(&mut self, id: &str, by: Actor) {
        let Some(group) = self.instances.get(id).map(|it| &self.groups[&it.group]) else { return };
        let hook_time = group.hook_time + self.draining_time(&group.name).unwrap_or_default();
        let is_delayed = !hook_time.is_zero() || group.is_suspended("Terminate");
        let power = self.instances.get(id).map(|instance| instance.power);
        self.terminate(id, by);
        if let Some((instance, power)) =
            self.instances.get_mut(id).zip(power).filter(|_| is_delayed)
        {
            (instance.power, instance.hooked_until) = (power, Some(self.now + hook_time));
            instance.due = Duration::MAX;
        }
    }

    /// Turns an instance off. The group is taken not to check its members' health.
    pub fn stop(&mut self, id: &str) {
        if let Some(instance) = self.instances.get_mut(id).filter(|instance| instance.is_alive()) {
            instance.power = Power::Stopped;
            self.facts.push(CloudFact::Stopped { instance: instance.provider_id() });
        }
    }

    pub fn take_facts(&mut self) -> Vec<CloudFact> {
        mem::take(&mut self.facts.queue)
    }

    pub(crate) fn take_changed(&mut self) -> bool {
        mem::take(&mut self.facts.has_changed)
    }

    pub(crate) fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// Chooses how long the boots and the shutdowns take from now on.
    pub fn seed_times(&mut self, seed: u64) {
        self.boots.seed(seed);
        self.shutdowns.seed(!seed);
    }

    pub fn set_witness(&mut self, witness: impl Fn(&CloudFact) + Send + 'static) {
        self.facts.witness = Some(Box::new(witness));
    }

    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        let mut abandoned = Vec::new();
        for instance in
            self.instances.values_mut().filter(|instance| instance.power != Power::Terminated)
        {
            let group = &self.groups[&instance.group];
            let before = (instance.lifecycle, instance.power, instance.is_held);
            match instance.lifecycle {
                Some(Lifecycle::Pending) if now < instance.in_service_at => {}
                Some(Lifecycle::Pending)
                    if instance.is_held && instance.image.machine != Machine::Healthy =>
                {
                    abandoned.push(instance.id.clone());
                }
                Some(Lifecycle::Pending) => {
                    (instance.lifecycle, instance.is_held) = (Some(Lifecycle::InService), false);
                    instance.missed_registration = group.is_suspended("AddToLoadBalancer");
                }
                Some(Lifecycle::Detaching) if now >= instance.detached => instance.lifecycle = None,
                _ => {}
            }
            let is_due = |until: &mut Duration| now >= *until && !group.is_suspended("Terminate");
            if instance.hooked_until.take_if(is_due).is_some() {
                instance.is_held = group.retains;
                if !group.retains {
                    (instance.power, instance.due) =
                        (Power::ShuttingDown, now + self.shutdown_time);
                }
            }
            match instance.power {
                _ if now < instance.due => {}
                Power::Booting => {
                    (instance.power, instance.due) = (Power::Running, now + WARMS_FOR);
                    self.facts.push(CloudFact::Booted { instance: instance.provider_id() });
                }
                Power::Running if instance.lifecycle == Some(Lifecycle::Warmed) => {
                    instance.power = Power::Stopped;
                    self.facts.push(CloudFact::Stopped { instance: instance.provider_id() });
                }
                Power::ShuttingDown => {
                    (instance.power, instance.lifecycle) = (Power::Terminated, None);
                    self.facts.push(CloudFact::Terminated { instance: instance.provider_id() });
                }
                _ => {}
            }
            self.facts.has_changed |=
                before != (instance.lifecycle, instance.power, instance.is_held);
        }
        for id in abandoned {
            self.terminate(&id, Actor::Other);
        }
        self.run_groups();
        self.move_targets();
    }

    /// A new instance in the group's emptiest zone, as its warm pool would have it.
    pub(super) fn make(&mut self, group: &Group) -> Instance {
        let counts = self.zones(group);
        let zone = group.zones.iter().min_by_key(|zone| counts[zone.as_str()]).cloned();
        let (shortest, longest) = (*group.boot_time.start(), *group.boot_time.end());
        let number = self.instances.values().next_back().map_or(1, |last| last.number + 1);
        let boot_time = shortest + longest.saturating_sub(shortest).mul_f64(self.boots.f64());
        Instance {
            id: format!("i-{number:017x}"),
            number,
            name: self.free_names.pop().unwrap_or_else(|| format!("{}-{number}", group.name)),
            zone: zone.unwrap_or_default(),
            group: group.name.clone(),
            lifecycle: Some(Lifecycle::Warmed),
            power: Power::Booting,
            is_protected: false,
            is_held: false,
            missed_registration: false,
            hooked_until: None,
            image: group.refresh.unwrap_or(group.image),
            launched: self.now,
            detached: Duration::ZERO,
            boot_time,
            due: self.now + boot_time,
            in_service_at: Duration::ZERO,
        }
    }
}
