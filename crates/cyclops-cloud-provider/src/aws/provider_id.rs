//! Provider IDs of the form `aws:///<zone>/<instance id>`.

use crate::{Error, ErrorKind};

pub(super) fn format(zone: &str, instance_id: &str) -> String {
    format!("aws:///{zone}/{instance_id}")
}

/// The characters are checked because EC2 reads `*` and `?` in a filter as wildcards.
pub(super) fn instance_id(provider_id: &str) -> Result<&str, Error> {
    let is_instance_id = |id: &&str| {
        id.strip_prefix("i-")
            .is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric()))
    };
    // As AWS's own cloud controller reads it: a bare ID, or the last part of the path.
    let last = provider_id.strip_prefix("aws://").map(|it| it.trim_end_matches('/').rsplit('/'));
    last.map_or(Some(provider_id), |mut parts| parts.next()).filter(is_instance_id).ok_or_else(
        || Error::new(ErrorKind::Refused, format!("{provider_id:?} is not an EC2 instance")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ec2_instance_has_an_instance_id() {
        for own in [&format("us-east-1a", "i-0abc"), "aws:////i-0abc", "aws:///i-0abc", "i-0abc"] {
            assert_eq!(instance_id(own), Ok("i-0abc"), "{own}");
        }
        for other in
            ["", "a/i-0abc", "gce://project/zone/i-0abc", "aws:///a/i-*", "aws:///a/fargate-ip-1"]
        {
            assert!(instance_id(other).is_err(), "{other:?}");
        }
    }
}
