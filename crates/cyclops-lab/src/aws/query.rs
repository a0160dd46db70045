//! The parameters of a call.

use std::collections::BTreeMap;

use super::{Call, Cloud, Refusal, xml::text};

pub(super) struct Params {
    pub(super) fields: BTreeMap<String, String>,
    pub(super) page_size: usize,
}

impl Params {
    pub(super) fn text(&self, name: &str) -> String {
        self.fields.get(name).cloned().unwrap_or_default()
    }

    pub(super) fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.fields.get(name)?.parse().ok()
    }

    pub(super) fn list(&self, prefix: &str) -> Vec<String> {
        (1..=self.fields.len())
            .map_while(|index| self.fields.get(&format!("{prefix}.{index}")).cloned())
            .collect()
    }

    /// How a call ends that can change nothing, once IAM has allowed it.
    pub(super) fn trial(&self, cloud: &Cloud) -> Option<Refusal> {
        let group = self.fields.get("AutoScalingGroupName");
        let group = group.or(self.fields.get("Tags.member.1.ResourceId"));
        let instances = self.list("InstanceIds.member");
        let problem = if self.text("DryRun") == "true" {
            return Some(Refusal::new(412, "DryRunOperation", "Request would have succeeded"));
        } else if instances.iter().any(|id| !cloud.instances.contains_key(id)) {
            "Invalid instance ID"
        } else if instances.is_empty() && self.text("Action") == "AttachInstances" {
            "At least one instance ID is required"
        } else {
            group.filter(|name| !cloud.groups.contains_key(*name))?;
            "AutoScalingGroup name not found"
        };
        Some(Refusal::new(400, "ValidationError", problem))
    }

    pub(super) fn change(&self) -> Option<Call> {
        let (group, instances) =
            (self.text("AutoScalingGroupName"), self.list("InstanceIds.member"));
        Some(match self.text("Action").as_str() {
            "DetachInstances" => Call::Detach {
                group,
                instances,
                decrement: self.text("ShouldDecrementDesiredCapacity") == "true",
            },
            "AttachInstances" => Call::Attach { group, instances },
            "UpdateAutoScalingGroup" => Call::Update {
                group,
                size: self.number("DesiredCapacity"),
                max_size: self.number("MaxSize"),
            },
            "SetDesiredCapacity" => Call::SetSize { group, size: self.number("DesiredCapacity")? },
            "TerminateInstanceInAutoScalingGroup" => Call::TerminateInGroup {
                instance: self.text("InstanceId"),
                decrement: self.text("ShouldDecrementDesiredCapacity") == "true",
            },
            "SetInstanceProtection" => Call::Protect { instances },
            "TerminateInstances" => Call::Terminate { instances: self.list("InstanceId") },
            _ => return None,
        })
    }

    /// The page that `NextToken` asks for, and the element that leads to the next.
    pub(super) fn page(
        &self,
        items: impl Iterator<Item = String>,
        token_name: &str,
    ) -> (String, String) {
        let start = self.number("NextToken").or(self.number("Marker")).unwrap_or(0);
        let mut rest = items.skip(start);
        let page = rest.by_ref().take(self.page_size).collect();
        (page, rest.next().map(|_| text(token_name, start + self.page_size)).unwrap_or_default())
    }
}
