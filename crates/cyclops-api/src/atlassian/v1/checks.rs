use schemars::{Schema, json_schema, transform::Transform};

use crate::{
    GoDuration, Pattern, UrlTemplate,
    validation::{Check, Field},
    wire::{apply, null, object, schema},
};

/// The most checks of one sort that an object may list. The API server needs a bound before it
/// will validate their durations.
pub(super) const MAX_CHECKS: usize = 64;

/// An HTTP GET that must succeed.
#[apply(object)]
pub struct HealthCheck {
    /// The URL. `{{ .NodeIP }}` stands for the node's address.
    pub endpoint: String,
    /// How long the check may take to pass for the first time, such as `5m`.
    #[schemars(transform = schema::rule("!self.startsWith('-') && self.matches('[1-9]')", "write a duration above zero, such as 5m, or the check can never pass"))]
    pub wait_period: GoDuration,
    /// The status codes that pass. The default is 200 alone.
    #[schemars(transform = status_codes)]
    pub valid_status_codes: Vec<u16>,
    /// A regular expression in RE2's syntax that must match somewhere in the body.
    pub regex_match: Option<String>,
    /// Certificates for an `https` endpoint.
    pub tls: Option<TlsConfig>,
}

impl HealthCheck {
    /// Whether a response with this status code passes.
    pub fn accepts_status(&self, code: u16) -> bool {
        is_accepted(&self.valid_status_codes, code)
    }
}

/// An HTTP POST that tells a cordoned node to wind down, and the check that says it has.
#[apply(object)]
pub struct PreTerminationCheck {
    /// The URL to post to. `{{ .NodeIP }}` stands for the node's address.
    pub trigger_endpoint: String,
    /// The status codes with which the trigger may answer. The default is 200 alone.
    #[schemars(transform = status_codes)]
    pub valid_status_codes: Vec<u16>,
    /// Polled after the trigger until it passes. It inherits nothing from the trigger.
    pub health_check: HealthCheck,
    /// Certificates for an `https` trigger.
    pub tls: Option<TlsConfig>,
}

impl PreTerminationCheck {
    /// Whether the trigger may answer with this status code.
    pub fn accepts_status(&self, code: u16) -> bool {
        is_accepted(&self.valid_status_codes, code)
    }
}

/// Names of environment variables of the operator that hold PEM text.
#[apply(object)]
#[schemars(transform = schema::rule(
    "(has(self.crt) && self.crt != '') == (has(self.key) && self.key != '')",
    "crt and key go together: set both or neither",
))]
#[schemars(transform = schema::rule(
    "!has(self.crt) || self.crt == '' || (has(self.rootCA) && self.rootCA != '')",
    "a client certificate needs rootCA as well",
))]
pub struct TlsConfig {
    /// The variable with the authorities to trust instead of the system's.
    #[serde(rename = "rootCA")]
    pub root_ca: Option<String>,
    /// The variable with the client certificate. It needs `key` and `rootCA`.
    pub crt: Option<String>,
    /// The variable with the client certificate's key.
    pub key: Option<String>,
}

impl TlsConfig {
    /// The names in `rootCA`, `crt` and `key`, where they are not blank.
    #[doc(hidden)]
    pub fn variables(&self) -> [Option<&str>; 3] {
        [&self.root_ca, &self.crt, &self.key].map(|name| null::text(name.as_ref()))
    }
}

fn status_codes(list: &mut Schema) {
    let mut code = json_schema!({ "type": "integer" });
    schema::rule("self >= 0 && self <= 999", "write an HTTP status code, such as 200")
        .transform(&mut code);
    list.insert("items".into(), code.into());
    list.insert("maxItems".into(), 1000.into());
}

fn is_accepted(listed: &[u16], code: u16) -> bool {
    if listed.is_empty() { code == 200 } else { listed.contains(&code) }
}

impl Check for HealthCheck {
    fn check(&self, at: &mut Field<'_>) {
        at.field("endpoint").accept(self.endpoint.parse::<UrlTemplate>());
        at.field("regexMatch").accept(self.regex_match.as_deref().map(Pattern::check).transpose());
        at.field("waitPeriod").require(
            self.wait_period.positive().is_some(),
            "must be above zero, or the check can never pass",
        );
        at.check("tls", &self.tls);
    }
}

impl Check for PreTerminationCheck {
    fn check(&self, at: &mut Field<'_>) {
        at.field("triggerEndpoint").accept(self.trigger_endpoint.parse::<UrlTemplate>());
        at.check("healthCheck", &self.health_check);
        at.check("tls", &self.tls);
    }
}

impl Check for TlsConfig {
    fn check(&self, at: &mut Field<'_>) {
        let [root_ca, crt, key] = self.variables().map(|name| name.is_some());
        at.require(crt == key, "crt and key go together: set both or neither");
        at.require(root_ca || !crt, "a client certificate needs rootCA as well");
    }
}
