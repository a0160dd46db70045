use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{DisruptionBudgetStatus, Freeze, budget};
use crate::{
    FieldError, FieldErrors, Selector, Validate,
    validation::{self, Check, Field},
    wire::{apply, crd::Column, kind, null, object, schema},
};

kind! {
    /// Limits the disruptions of the nodes that hold an application's pods or volumes.
    pub struct ApplicationDisruptionBudget {
        spec: ApplicationDisruptionBudgetSpec,
        status: DisruptionBudgetStatus,
    }
    list: ApplicationDisruptionBudgetList,
    api: "nodedisruption.criteo.com" / "v1alpha1" / "applicationdisruptionbudgets",
    scope: NamespaceResourceScope,
    short_names: ["adb"],
    columns: [
        Column::integer("Max Unavailable", ".spec.maxDisruptions"),
        Column::integer("Disruptions Allowed", ".status.disruptionsAllowed"),
        Column::integer("Current Disruptions", ".status.currentDisruptions"),
    ],
}

/// Which nodes an application depends on, and how many disruptions it can bear.
#[apply(object)]
pub struct ApplicationDisruptionBudgetSpec {
    /// How many granted disruptions may touch the application at once, however many nodes each
    /// has. 0 blocks all.
    pub max_disruptions: i64,
    /// Protects the nodes that these pods, in the budget's namespace, run on. Absent or empty selects none.
    #[schemars(transform = schema::checked_selector)]
    pub pod_selector: Option<LabelSelector>,
    /// The claims of this namespace whose volumes' nodes are protected. It is meant for local
    /// volumes: a zonal one protects its whole zone. Absent or empty selects none.
    #[schemars(transform = schema::checked_selector)]
    pub pvc_selector: Option<LabelSelector>,
    /// Is sent each disruption in a POST before it is granted. Any 2xx status means yes.
    pub health_hook: Option<Hook>,
    /// The base of the hooks `/prepare`, `/ready` and `/terminate`. With a URL here, `healthHook`
    /// is not called.
    pub hook_v2_base_path: Option<Hook>,
    /// Closes the budget for the time being.
    pub freeze: Option<Freeze>,
    /// The types of disruption that the budget applies to. Empty means all.
    pub supported_node_disruption_types: Vec<String>,
}

/// An HTTP endpoint of the application.
#[apply(object)]
pub struct Hook {
    /// Its URL. Empty means that there is no hook.
    #[schemars(length(max = 4096))]
    #[schemars(transform = schema::pattern("(?i)https?://.+", "write a URL that starts with http:// or https://"))]
    pub url: Option<String>,
    /// The authorities to trust for it, as PEM text, not base64.
    pub ca_bundle: Option<String>,
}

impl Hook {
    fn is_set(&self) -> bool {
        null::text(self.url.as_ref()).is_some()
    }
}

impl ApplicationDisruptionBudgetSpec {
    /// The selector for pods, unless it matches nothing.
    pub fn pod_selector(&self) -> Result<Option<Selector>, FieldErrors> {
        budget::read_selector(self.pod_selector.as_ref(), "spec.podSelector")
    }

    /// The selector for claims, unless it matches nothing.
    pub fn pvc_selector(&self) -> Result<Option<Selector>, FieldErrors> {
        budget::read_selector(self.pvc_selector.as_ref(), "spec.pvcSelector")
    }

    /// The v1 hook, if it has a URL and no v2 hook has replaced it.
    pub fn v1_hook(&self) -> Option<&Hook> {
        self.health_hook.as_ref().filter(|hook| hook.is_set() && self.v2_hook().is_none())
    }

    /// The base of the v2 hooks, if it has a URL.
    pub fn v2_hook(&self) -> Option<&Hook> {
        self.hook_v2_base_path.as_ref().filter(|hook| hook.is_set())
    }

    /// Whether the budget refuses every disruption for now.
    pub fn is_frozen(&self) -> bool {
        budget::is_frozen(self.freeze.as_ref())
    }

    /// Whether it has a say in a disruption of this type. One that lists no types has a say in all,
    /// unless the operator runs with `--default-node-disruption-types`, which this cannot see.
    pub fn applies_to(&self, disruption_type: &str) -> bool {
        budget::applies_to(&self.supported_node_disruption_types, disruption_type)
    }

    /// How many more disruptions may be granted while this many are. It can be negative.
    pub fn disruptions_allowed(&self, granted: i64) -> i64 {
        self.max_disruptions.saturating_sub(granted)
    }
}

impl Check for Hook {
    fn check(&self, at: &mut Field<'_>) {
        let is_http = |url: &str| {
            let (scheme, rest) = url.split_once("://").unwrap_or_default();
            !rest.is_empty()
                && ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        };
        // A URL may hold a password, so it is not repeated.
        at.field("url").require(
            null::text(self.url.as_ref()).is_none_or(is_http),
            "must start with http:// or https://",
        );
    }
}

impl Validate for ApplicationDisruptionBudget {
    fn validate(&self) -> Result<(), FieldErrors> {
        validation::collect(|at| {
            at.check("spec.podSelector", &self.spec.pod_selector);
            at.check("spec.pvcSelector", &self.spec.pvc_selector);
            at.check("spec.healthHook", &self.spec.health_hook);
            at.check("spec.hookV2BasePath", &self.spec.hook_v2_base_path);
        })
    }

    fn warnings(&self) -> Vec<FieldError> {
        validation::list(|at| {
            if matches!((self.spec.pod_selector(), self.spec.pvc_selector()), (Ok(None), Ok(None)))
            {
                at.field("spec.podSelector")
                    .refuse("is empty, as is pvcSelector, so the budget protects nothing");
            }
            if self.spec.health_hook.as_ref().is_some_and(Hook::is_set)
                && self.spec.v2_hook().is_some()
            {
                at.field("spec.healthHook").refuse("is not called, because hookV2BasePath is set");
            }
        })
    }
}
