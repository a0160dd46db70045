//! Target groups, which take their time to register an instance and to drain one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cyclops_judge::Health;

use super::{Cloud, CloudFact, Instance, Lifecycle, Machine, Power, REGION};

#[derive(Clone, Debug)]
pub struct TargetGroup {
    pub name: String,
    /// The Auto Scaling groups that register their members here.
    pub groups: Vec<String>,
    /// The instances that a controller in the cluster wants here, by instance ID.
    pub wanted: BTreeSet<String>,
    /// If set, that controller wants no others.
    pub selected: Option<BTreeSet<String>>,
    /// If set, only these instances answer its health checks.
    pub answering: Option<BTreeSet<String>>,
    pub port: u16,
    /// From the time at which a target is registered and answers, until it is healthy.
    pub registration_time: Duration,
    pub deregistration_time: Duration,
    /// By instance ID.
    pub targets: BTreeMap<String, Target>,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub health: Health,
    /// When it began to answer, or to drain.
    pub since: Duration,
}

impl TargetGroup {
    /// One in which these Auto Scaling groups register their members, or else a controller its Nodes.
    pub fn new(name: &str, groups: &[&str]) -> Self {
        Self {
            name: name.to_owned(),
            groups: groups.iter().map(ToString::to_string).collect(),
            wanted: BTreeSet::new(),
            selected: None,
            answering: None,
            port: 30080,
            registration_time: Duration::from_secs(40),
            deregistration_time: Duration::from_secs(90),
            targets: BTreeMap::new(),
        }
    }

    pub fn arn(&self) -> String {
        format!("arn:aws:elasticloadbalancing:{REGION}:111122223333:targetgroup/{}/0", self.name)
    }

    /// The address of its load balancer.
    pub fn address(&self) -> String {
        format!("{}.elb.{REGION}.example", self.name)
    }

    pub fn healthy(&self) -> impl Iterator<Item = &String> {
        self.targets.iter().filter(|(_, it)| it.health == Health::Healthy).map(|(id, _)| id)
    }

    fn next(&self, instance: &Instance, now: Duration) -> Option<Target> {
        let is_attached = self.groups.contains(&instance.group)
            && instance.lifecycle == Some(Lifecycle::InService)
            && !instance.missed_registration;
        let is_wanted = is_attached || self.wanted.contains(&instance.id);
        let answers = instance.power == Power::Running
            && instance.image.machine == Machine::Healthy
            && self.answering.as_ref().is_none_or(|it| it.contains(&instance.id));
        let begin = |health| Some(Target { health, since: now });
        let Some(target) = self.targets.get(&instance.id).copied() else {
            return begin(Health::Initial).filter(|_| is_wanted && instance.is_alive());
        };
        let has_waited = |time| now >= target.since + time;
        match target.health {
            _ if instance.power == Power::Terminated => None,
            Health::Draining if is_wanted && instance.is_alive() => begin(Health::Initial),
            Health::Draining => Some(target).filter(|_| !has_waited(self.deregistration_time)),
            _ if !is_wanted => begin(Health::Draining),
            Health::Initial if !answers && !has_waited(self.registration_time) => Some(target),
            _ if !answers => begin(Health::Unhealthy),
            _ if has_waited(self.registration_time) => {
                Some(Target { health: Health::Healthy, ..target })
            }
            _ => Some(target),
        }
    }
}

impl Cloud {
    /// Adds a target group whose first targets are healthy already.
    pub fn add_target_group(&mut self, group: TargetGroup) {
        let (name, time) = (group.name.clone(), group.registration_time);
        self.target_groups
            .insert(name.clone(), TargetGroup { registration_time: Duration::ZERO, ..group });
        self.move_targets();
        self.move_targets();
        self.target_groups.entry(name).and_modify(|group| group.registration_time = time);
    }

    pub fn target_groups_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a TargetGroup> {
        self.target_groups.values().filter(move |it| it.groups.iter().any(|it| it == group))
    }

    /// How long a group keeps an instance that it lets go of, for its load balancers.
    pub(super) fn draining_time(&self, group: &str) -> Option<Duration> {
        let classic = self.groups.get(group)?.has_load_balancer.then_some(self.connection_draining);
        self.target_groups_of(group).map(|it| it.deregistration_time).chain(classic).max()
    }

    pub(super) fn move_targets(&mut self) {
        for group in self.target_groups.values_mut() {
            for instance in self.instances.values() {
                let target = group.next(instance, self.now);
                let before = match target {
                    Some(target) => group.targets.insert(instance.id.clone(), target),
                    None => group.targets.remove(&instance.id),
                };
                let health = target.map(|it| it.health);
                if before.map(|it| it.health) != health {
                    self.facts.push(CloudFact::Target {
                        target_group: group.name.clone(),
                        instance: instance.provider_id(),
                        health,
                        is_attached: group.groups.contains(&instance.group),
                    });
                }
            }
        }
    }
}
