//! The simulation's model of AWS, served to real clients.

mod elb;
mod endpoint;
mod managers;
pub(crate) mod proxy;
mod query;
mod xml;

pub use cyclops_sim::aws::*;

pub use self::endpoint::Endpoint;

/// What a process needs to reach `endpoint`, and nothing else of AWS.
pub fn environment(endpoint: &str) -> [(&'static str, &str); 7] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", "lab"),
        ("AWS_SECRET_ACCESS_KEY", "lab"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]
}
