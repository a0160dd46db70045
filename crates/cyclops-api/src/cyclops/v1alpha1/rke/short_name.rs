//! Rancher's rule for names that are too long.

use sha2::{Digest, Sha256};

/// Cuts `name` to at most `limit` bytes, and ends it with a hash of the whole so that it stays
/// distinct. A name that fits is unchanged. A limit below 10, Rancher's least, counts as 10.
///
/// ```
/// use cyclops_api::cyclops::v1alpha1::rke::shorten_name;
///
/// assert_eq!(shorten_name("prod-workers-7f9c4-abcde", 10), "prod-c4943");
/// assert_eq!(shorten_name("prod-workers-7f9c4-abcde", 15), "prod-work-c4943");
/// assert_eq!(shorten_name("prod-workers-7f9c4-abcde", 19), "prod-workers-c49434");
/// assert_eq!(shorten_name("prod-workers-7f9c4-abcde", 24), "prod-workers-7f9c4-abcde");
/// ```
pub fn shorten_name(name: &str, limit: usize) -> String {
    let limit = limit.max(10);
    if name.len() <= limit {
        return name.to_owned();
    }
    // What is kept must not end in punctuation, or the hyphen would follow it.
    let last_kept = name.as_bytes().get(limit - 7);
    let is_plain = last_kept.is_some_and(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
    let hash_length = if is_plain { 5 } else { 6 };
    let (kept, _) = name.split_at(name.floor_char_boundary(limit - 1 - hash_length));
    format!("{kept}-{:.hash_length$}", hex::encode(Sha256::digest(name)))
}

/// The host name of a machine: its name with each `.` as `-`, then [shortened](shorten_name).
///
/// ```
/// use cyclops_api::cyclops::v1alpha1::rke::host_name;
///
/// assert_eq!(host_name("prod.workers-7f9c4.abcde", 10), "prod-c4943");
/// ```
pub fn host_name(machine_name: &str, limit: usize) -> String {
    shorten_name(&machine_name.replace('.', "-"), limit)
}
