//! Which addresses may be called at a user's request.
//!
//! Whoever writes a check chooses its URL. The operator's own ports, and the cloud's metadata
//! service with its credentials, must be out of their reach.

use std::net::{IpAddr, Ipv4Addr};

use cyclops_api::ipnet::IpNet;

/// `allowed` has the ranges that the administrator has opened.
pub(super) fn may_call(address: IpAddr, allowed: &[IpNet]) -> bool {
    let address = unwrapped(address);
    let is_local = match address {
        // Linux takes the unspecified address for its own.
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => {
            let is_ec2_service = matches!(v6.segments(), [0xfd00, 0xec2, ..]);
            v6.is_loopback() || v6.is_unspecified() || v6.is_unicast_link_local() || is_ec2_service
        }
    };
    !is_local || allowed.iter().any(|range| range.contains(&address))
}

/// `patterns` has names, and suffixes as in `*.svc`. With none, every host may be called.
pub(super) fn may_call_host(host: &str, patterns: &[String]) -> bool {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
    let admits = |pattern: &String| {
        let pattern = pattern.to_lowercase();
        match pattern.strip_prefix('*') {
            Some(suffix) => suffix.starts_with('.') && host.ends_with(suffix),
            None => host == pattern,
        }
    };
    patterns.is_empty() || patterns.iter().any(admits)
}

/// The IPv4 address that a mapped or a NAT64 address leads to.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if matches!(v6.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]) => {
            let [.., a, b, c, d] = v6.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        _ => address.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(address: &str, ranges: &[&str]) -> bool {
        let ranges: Vec<_> = ranges.iter().map(|range| range.parse().unwrap()).collect();
        may_call(address.parse().unwrap(), &ranges)
    }

    #[test]
    fn loopback_and_link_local_are_refused_in_every_spelling() {
        let refused = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.169.254 ::1 :: fe80::1 fd00:ec2::254 \
                       ::ffff:127.0.0.1 ::ffff:169.254.0.1 64:ff9b::a9fe:a9fe";
        for address in refused.split(' ') {
            assert!(!allows(address, &[]), "{address}");
        }
        for address in ["10.0.0.1", "192.0.2.1", "fd12::1", "2001:db8::1", "::ffff:10.0.0.1"] {
            assert!(allows(address, &[]), "{address}");
        }
    }

    #[test]
    fn a_listed_suffix_admits_whole_labels_only() {
        let listed = ["*.svc".to_owned(), "Hooks.example".to_owned()];
        assert!(["a.b.svc", "A.SVC.", "hooks.example"].iter().all(|it| may_call_host(it, &listed)));
        assert!(
            !["svc", "asvc", "a.svc.example", "x.hooks.example"]
                .iter()
                .any(|it| may_call_host(it, &listed))
        );
    }

    #[test]
    fn a_listed_range_opens_itself_and_no_more() {
        let listed = ["127.1.0.0/16", "::1/128"];
        assert!(["127.1.2.3", "::ffff:127.1.2.3", "::1"].iter().all(|it| allows(it, &listed)));
        assert!(!["127.0.0.1", "169.254.0.1"].iter().any(|it| allows(it, &listed)));
    }
}
