//! How our marks are stored on a Node.

use cyclops_api::atlassian::v1::keys;
use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Value, json};

use super::{Name, annotation};
use crate::json::JsonExt;

/// What we have put on a node. A cordon or shield that someone else put there is not among them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "one for each mark")]
pub struct Marks {
    /// The `namespace/name` of the request.
    pub owner: Option<Name>,
    /// The group of an instance that may be outside it.
    pub group: Option<String>,
    /// The label that says that the node is being emptied.
    pub leaving: bool,
    /// The label that says so of a node that is to come back.
    pub maintenance: bool,
    pub cordon: bool,
    /// The node is excluded from load balancers.
    pub exclusion: bool,
    /// Against the cluster autoscaler.
    pub shield: bool,
    /// Against Karpenter's consolidation and drift.
    pub karpenter_shield: bool,
    /// The taint that steers pods to other nodes.
    pub steer: bool,
    pub gate: Option<Box<Gate>>,
}

/// An annotation that asks a drain's hooks to answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    pub key: &'static str,
    pub token: String,
}

impl Marks {
    pub(crate) fn is_only_steering(&self) -> bool {
        self.group.is_none()
            && !(self.is_emptying()
                || self.cordon
                || self.exclusion
                || self.shield
                || self.karpenter_shield)
    }

    pub(crate) fn is_emptying(&self) -> bool {
        self.leaving || self.maintenance
    }

    pub(super) fn read(meta: &ObjectMeta, taints: &[Taint], is_cordoned: bool) -> Self {
        let group = annotation(meta, keys::NODE_GROUP).map(str::to_owned);
        let leaving =
            meta.labels.as_ref().is_some_and(|labels| labels.contains_key(keys::TERMINATE));
        let shield = annotation(meta, keys::ANNOTATION_MANAGED).is_some();
        let Some(owner) = annotation(meta, keys::MARKED_BY) else {
            // The Go manager's. It does not sign its cordon, but holds and labels the node meanwhile.
            let is_held = meta.finalizers.iter().flatten().any(|it| it == keys::FINALIZER);
            let cordon = is_cordoned && leaving && is_held;
            return Self { group, cordon, shield, ..Self::default() };
        };
        Self {
            owner: Some(owner.into()),
            group,
            leaving,
            maintenance: super::label(meta, keys::MAINTENANCE).is_some(),
            cordon: annotation(meta, keys::CORDONED).is_some(),
            exclusion: annotation(meta, keys::EXCLUDED).is_some(),
            shield,
            karpenter_shield: annotation(meta, keys::KARPENTER_SHIELDED).is_some(),
            steer: taints.iter().any(|taint| taint.key == keys::OUTGOING),
            gate: [keys::PRE_DRAIN, keys::POST_DRAIN].into_iter().find_map(|key| {
                Some(Box::new(Gate { key, token: annotation(meta, key)?.to_owned() }))
            }),
        }
    }

    /// A merge patch from these marks to `to`. Each mark goes on and off together with the
    /// annotation that says that it is ours, so no crash can leave one without the other.
    pub fn patch_to(&self, to: &Self, taints: &[Taint]) -> Value {
        let flag = |on: bool| json!(on.then_some("true"));
        let request = to.owner.as_deref().and_then(|owner| owner.rsplit('/').next());
        let mut patch = json!({
            "metadata": {
                "annotations": { keys::MARKED_BY: to.owner, keys::NODE_GROUP: to.group },
                "labels": { keys::TERMINATE: request.filter(|_| to.leaving) },
            },
        });
        if self.maintenance || to.maintenance {
            *patch.field("metadata").field("labels").field(keys::MAINTENANCE) =
                json!(request.filter(|_| to.maintenance));
        }
        if self.shield || to.shield {
            *patch.field("metadata").field("annotations").field(keys::ANNOTATION_MANAGED) =
                flag(to.shield);
            *patch.field("metadata").field("annotations").field(keys::SCALE_DOWN_DISABLED) =
                flag(to.shield);
        }
        if self.karpenter_shield || to.karpenter_shield {
            for key in [keys::KARPENTER_SHIELDED, keys::KARPENTER_DO_NOT_DISRUPT] {
                *patch.field("metadata").field("annotations").field(key) =
                    flag(to.karpenter_shield);
            }
        }
        if self.exclusion || to.exclusion {
            *patch.field("metadata").field("annotations").field(keys::EXCLUDED) =
                flag(to.exclusion);
            *patch.field("metadata").field("labels").field(keys::EXCLUDE_FROM_LOAD_BALANCERS) =
                flag(to.exclusion);
        }
        if self.cordon || to.cordon {
            *patch.field("metadata").field("annotations").field(keys::CORDONED) = flag(to.cordon);
            *patch.field("spec").field("unschedulable") = json!(to.cordon.then_some(true));
        }
        if let Some(old) = &self.gate {
            *patch.field("metadata").field("annotations").field(old.key) = Value::Null;
        }
        if let Some(new) = &to.gate {
            *patch.field("metadata").field("annotations").field(new.key) = json!(new.token);
        }
        if self.steer != to.steer {
            let others = taints.iter().filter(|taint| taint.key != keys::OUTGOING);
            let ours = json!({ "key": keys::OUTGOING, "effect": "PreferNoSchedule" });
            *patch.field("spec").field("taints") =
                others.map(|taint| json!(taint)).chain(to.steer.then_some(ours)).collect();
        }
        patch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lifting_our_marks_leaves_a_cordon_and_a_shield_that_are_not_ours() {
        let ours = Marks { owner: Some("ns/a".into()), leaving: true, ..Marks::default() };
        let patch = ours.patch_to(&Marks::default(), &[]);
        assert_eq!(patch.get("spec"), None);
        assert_eq!(patch["metadata"]["annotations"].get(keys::SCALE_DOWN_DISABLED), None);
    }

    #[test]
    fn our_taint_goes_on_and_off_beside_the_others() {
        let theirs = json!({ "key": "gpu", "value": "a100", "effect": "NoExecute", "timeAdded": "2030-01-01T00:00:00Z" });
        let (bare, steered) = (Marks::default(), Marks { steer: true, ..Marks::default() });
        let on = bare.patch_to(&steered, &[serde_json::from_value(theirs.clone()).unwrap()]);
        let taints: Vec<Taint> = serde_json::from_value(on["spec"]["taints"].clone()).unwrap();
        assert_eq!(taints[1].key, keys::OUTGOING);
        assert_eq!(steered.patch_to(&bare, &taints)["spec"], json!({ "taints": [theirs] }));
    }
}
