//! A model of Auto Scaling and EC2, written from AWS's documentation.

mod calls;
mod model;
mod scaling;
mod target_groups;

pub use cyclops_judge::{Actor, CloudFact, Health};

pub use self::{
    calls::{Call, Refusal, is_ec2, require},
    model::{Cloud, Group, Image, Instance, Lifecycle, Machine, Power},
    target_groups::TargetGroup,
};

pub const REGION: &str = "us-east-1";

/// Why a group that cannot launch says it cannot.
pub const NO_CAPACITY: &str = "there is no capacity for this instance type in the zone";
