//! An imitation of Auto Scaling and EC2, written from AWS's documentation.

mod calls;
mod endpoint;
mod model;

pub use self::{
    calls::{Call, Refusal},
    endpoint::Endpoint,
    model::{Actor, Cloud, CloudFact, Group, Image, Instance, Lifecycle, Machine, Power},
};

pub const REGION: &str = "us-east-1";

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
