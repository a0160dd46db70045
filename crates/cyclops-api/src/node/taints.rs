use k8s_openapi::api::core::v1::{Taint, Toleration};

use crate::{
    names::{check_label_key, check_label_value},
    validation::{Check, Field},
    wire::{null, open_enum},
};

open_enum! {
    /// What a taint does to pods that do not tolerate it.
    pub enum TaintEffect {
        /// None is placed on the node.
        NoSchedule = "NoSchedule",
        /// They are placed elsewhere if they can be.
        PreferNoSchedule = "PreferNoSchedule",
        /// None is placed on the node, and those on it are deleted, whatever their budgets say.
        NoExecute = "NoExecute",
    }
}

impl TaintEffect {
    /// Whether the scheduler must obey it.
    pub fn keeps_pods_away(&self) -> bool {
        matches!(self, Self::NoSchedule | Self::NoExecute)
    }
}

/// A taint.
pub fn taint(key: &str, value: Option<&str>, effect: TaintEffect) -> Taint {
    Taint {
        key: key.to_owned(),
        value: value.map(str::to_owned),
        effect: effect.into(),
        time_added: None,
    }
}

/// Whether the toleration matches the taint. An empty key or effect matches any.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let matches = |wanted: &Option<String>, found: &str| {
        null::text(wanted.as_ref()).is_none_or(|wanted| wanted == found)
    };
    let value_matches = match null::text(toleration.operator.as_ref()) {
        Some("Exists") => true,
        None | Some("Equal") => {
            null::text(toleration.value.as_ref()) == null::text(taint.value.as_ref())
        }
        Some(_) => false,
    };
    value_matches
        && matches(&toleration.key, &taint.key)
        && matches(&toleration.effect, &taint.effect)
}

impl Check for Taint {
    fn check(&self, at: &mut Field<'_>) {
        at.field("key").accept(check_label_key(&self.key));
        at.field("value").accept(check_label_value(self.value.as_deref().unwrap_or_default()));
        at.field("effect").require(
            TaintEffect::from(&*self.effect).is_known(),
            "write NoSchedule, PreferNoSchedule or NoExecute",
        );
    }
}
