//! The calls that change the cloud, with the rules and the errors that AWS documents for them.

use std::time::Duration;

use super::{Actor, Cloud, CloudFact, Group, Instance, Lifecycle, Power};

const INSTANCES_PER_CALL: usize = 20;
const LONGEST_GROUP_NAME: usize = 255;

/// An instance that is attached is Pending first.
const ATTACHING_TAKES: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub enum Call {
    Detach { group: String, instances: Vec<String>, decrement: bool },
    Attach { group: String, instances: Vec<String> },
    Update { group: String, size: Option<u32>, max_size: Option<u32> },
    SetSize { group: String, size: u32 },
    Terminate { instances: Vec<String> },
    TerminateInGroup { instance: String, decrement: bool },
    Protect { instances: Vec<String> },
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }
}

pub fn require(holds: bool, message: impl Into<String>) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::new(400, "ValidationError", message)) }
}

pub fn is_ec2(action: &str) -> bool {
    ["Instances", "InstanceAttribute", "InstanceTypes", "LaunchTemplateVersions"]
        .contains(&action.strip_prefix("Describe").unwrap_or_default())
        || action == "TerminateInstances"
}

impl Call {
    pub fn action(&self) -> &'static str {
        match self {
            Self::Detach { .. } => "DetachInstances",
            Self::Attach { .. } => "AttachInstances",
            Self::Update { .. } => "UpdateAutoScalingGroup",
            Self::SetSize { .. } => "SetDesiredCapacity",
            Self::TerminateInGroup { .. } => "TerminateInstanceInAutoScalingGroup",
            Self::Protect { .. } => "SetInstanceProtection",
            Self::Terminate { .. } => "TerminateInstances",
        }
    }
}

impl Cloud {
    /// Counts a call, and applies the faults that stop one at the door.
    pub fn admit(&mut self, action: &'static str) -> Result<(), Refusal> {
        *self.calls.entry(action).or_default() += 1;
        self.authorize(action)
    }

    /// The same for a dry run, or for a change to something that does not exist.
    pub fn admit_trial(&mut self, action: &str) -> Result<(), Refusal> {
        *self.calls.entry("trials").or_default() += 1;
        self.authorize(action)
    }

    fn authorize(&mut self, action: &str) -> Result<(), Refusal> {
        let denial = || format!("the caller is not authorized to perform {action}");
        match (is_ec2(action), self.rng.f64() < self.throttled_share, self.denied.contains(action))
        {
            (true, true, _) => {
                Err(Refusal::new(503, "RequestLimitExceeded", "Request limit exceeded."))
            }
            (false, true, _) => Err(Refusal::new(400, "Throttling", "Rate exceeded")),
            (true, _, true) => Err(Refusal::new(403, "UnauthorizedOperation", denial())),
            (false, _, true) => Err(Refusal::new(403, "AccessDenied", denial())),
            _ => Ok(()),
        }
    }

    /// One bad name fails the whole read.
    pub fn admit_read_of(&mut self, groups: &[String]) -> Result<(), Refusal> {
        self.admit("DescribeAutoScalingGroups")?;
        if let Some(group) = groups.iter().find(|group| self.locked.contains(*group)) {
            let message = format!("the security token for the account of {group} is invalid");
            return Err(Refusal::new(403, "InvalidClientTokenId", message));
        }
        require(
            groups.iter().all(|group| group.len() <= LONGEST_GROUP_NAME),
            "Member must have length less than or equal to 255",
        )
    }

    /// A call from the operator.
    pub fn call(&mut self, call: &Call) -> Result<(), Refusal> {
        self.admit(call.action())?;
        if let Call::Terminate { instances } = call
            && self.is_limited_by_group_tag
            && instances.iter().filter_map(|id| self.instances.get(id)).any(|it| !it.counts())
        {
            return Err(Refusal::new(403, "UnauthorizedOperation", "You are not authorized"));
        }
        self.apply(call, Actor::Operator)?;
        if self.rng.f64() < self.unanswered_share {
            return Err(Refusal::new(
                500,
                "InternalFailure",
                "the request may or may not have been processed",
            ));
        }
        Ok(())
    }

    pub fn apply(&mut self, call: &Call, by: Actor) -> Result<(), Refusal> {
        match call {
            Call::Detach { group, instances, decrement } => {
                self.detach(&self.group(group)?, instances, *decrement, by)
            }
            Call::Attach { group, instances } => self.attach(&self.group(group)?, instances, by),
            Call::SetSize { group, size } => {
                let (group, size) = (group.clone(), Some(*size));
                self.apply(&Call::Update { group, size, max_size: None }, by)
            }
            Call::Update { group, size, max_size } => {
                let group = self.group(group)?;
                let max_size = max_size.unwrap_or(group.max_size);
                // A maximum below the size takes the size down with it.
                let size = size.unwrap_or(group.size.min(max_size));
                require(
                    (group.min_size..=max_size).contains(&size),
                    "Desired capacity must be between the min size and the max size",
                )?;
                self.resize(&group.name, size, max_size, by);
                Ok(())
            }
            Call::TerminateInGroup { instance, decrement } => {
                self.terminate_in_group(instance, *decrement, by)
            }
            Call::Protect { instances } => {
                for instance in
                    self.instances.values_mut().filter(|instance| instances.contains(&instance.id))
                {
                    let problem = format!("The instance {} is not in InService.", instance.id);
                    require(instance.lifecycle == Some(Lifecycle::InService), problem)?;
                    instance.is_protected = true;
                }
                self.facts.has_changed = true;
                Ok(())
            }
            Call::Terminate { instances } => {
                if let Some(unknown) = instances.iter().find(|id| !self.instances.contains_key(*id))
                {
                    return Err(Refusal::new(
                        400,
                        "InvalidInstanceID.NotFound",
                        format!("{unknown} does not exist"),
                    ));
                }
                for id in instances {
                    if let Some(attribute) = self.instances[id].image.protection {
                        let message =
                            format!("The instance '{id}' may not be terminated: {attribute}");
                        return Err(Refusal::new(400, "OperationNotPermitted", message));
                    }
                    self.terminate(id, by);
                }
                Ok(())
            }
        }
    }

    fn terminate_in_group(&mut self, id: &str, decrement: bool, by: Actor) -> Result<(), Refusal> {
        let unknown = || {
            let message = format!("Instance Id not found - no managed instance {id}");
            Refusal::new(400, "ValidationError", message)
        };
        let member = self.instances.get(id).filter(|it| it.counts()).ok_or_else(unknown)?;
        let (group, weight, instance) =
            (self.group(&member.group)?, member.image.weight, member.provider_id());
        let was_even = !self.is_uneven(&group) && self.capacity(&group.name) == group.size;
        if decrement {
            require(
                group.size >= group.min_size + weight,
                "terminating it would violate the min size constraint",
            )?;
            self.resize(&group.name, group.size - weight, group.max_size, by);
        }
        self.retire(id, by);
        if by == Actor::Operator && was_even && self.is_uneven(&self.groups[&group.name]) {
            self.facts.push(CloudFact::Unbalanced { instance });
        }
        Ok(())
    }

    fn group(&self, name: &str) -> Result<Group, Refusal> {
        let unknown = || {
            Refusal::new(
                400,
                "ValidationError",
                format!("AutoScalingGroup name not found - {name}"),
            )
        };
        self.groups.get(name).cloned().ok_or_else(unknown)
    }

    fn batch(&self, ids: &[String]) -> Result<(Vec<&Instance>, u32), Refusal> {
        require(
            (1..=INSTANCES_PER_CALL).contains(&ids.len()),
            "between 1 and 20 instances are required",
        )?;
        let instances: Vec<_> = ids.iter().filter_map(|id| self.instances.get(id)).collect();
        require(instances.len() == ids.len(), "Invalid instance ID")?;
        let units = instances.iter().map(|instance| instance.image.weight).sum();
        Ok((instances, units))
    }

    fn detach(
        &mut self,
        group: &Group,
        ids: &[String],
        decrement: bool,
        by: Actor,
    ) -> Result<(), Refusal> {
        let (instances, count) = self.batch(ids)?;
        for Instance { id, group: home, lifecycle, .. } in instances {
            let is_member = *home == group.name && lifecycle.is_some();
            require(
                is_member,
                format!("The instance {id} is not part of Auto Scaling group {}.", group.name),
            )?;
            let can_detach = matches!(lifecycle, Some(Lifecycle::InService | Lifecycle::Standby));
            require(can_detach, format!("The instance {id} is not in InService or Standby."))?;
        }
        if decrement {
            require(
                group.size >= group.min_size + count,
                format!("the group would fall below its min size of {}", group.min_size),
            )?;
            self.resize(&group.name, group.size - count, group.max_size, by);
        }
        let draining = self.draining_time(&group.name);
        self.set_lifecycle(
            ids,
            draining.map(|_| Lifecycle::Detaching),
            draining.unwrap_or_default(),
        );
        Ok(())
    }

    fn attach(&mut self, group: &Group, ids: &[String], by: Actor) -> Result<(), Refusal> {
        let (instances, count) = self.batch(ids)?;
        require(!group.is_suspended("Launch"), "the Launch process is suspended")?;
        require(
            group.size + count <= group.max_size,
            "please update the AutoScalingGroup sizes appropriately",
        )?;
        for Instance { id, group: home, lifecycle, power, image, .. } in instances {
            require(
                *lifecycle != Some(Lifecycle::Detaching),
                format!("Instance {id} is not in correct state"),
            )?;
            require(
                lifecycle.is_none(),
                format!("Instance {id} is already part of AutoScalingGroup {home}"),
            )?;
            require(
                matches!(power, Power::Booting | Power::Running),
                format!("Instance {id} is not in correct state"),
            )?;
            require(
                !self.deleted_images.contains(&image.version),
                format!("the image of instance {id} does not exist"),
            )?;
        }
        self.resize(&group.name, group.size + count, group.max_size, by);
        self.set_lifecycle(ids, Some(Lifecycle::Pending), ATTACHING_TAKES);
        Ok(())
    }

    fn set_lifecycle(&mut self, ids: &[String], lifecycle: Option<Lifecycle>, lasts: Duration) {
        for instance in self.instances.values_mut().filter(|instance| ids.contains(&instance.id)) {
            instance.is_protected = false;
            instance.lifecycle = lifecycle;
            (instance.detached, instance.in_service_at) = (self.now + lasts, self.now + lasts);
            self.facts.push(CloudFact::Membership {
                instance: instance.provider_id(),
                is_member: instance.counts(),
            });
        }
    }
}
