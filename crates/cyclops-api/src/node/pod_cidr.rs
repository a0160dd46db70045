use ipnet::IpNet;
use k8s_openapi::api::core::v1::NodeSpec;

use crate::{FieldError, wire::null};

pub(super) fn read(spec: &NodeSpec) -> Result<Vec<IpNet>, FieldError> {
    let parse = |path: &str, text: &str| {
        text.parse().map_err(|_| {
            FieldError::new(path, format!("{text:?} is not a CIDR, such as 10.0.0.0/24"))
        })
    };
    let single =
        null::text(spec.pod_cidr.as_ref()).map(|text| parse("spec.podCIDR", text)).transpose()?;
    let listed = spec
        .pod_cidrs
        .iter()
        .flatten()
        .enumerate()
        .map(|(index, text)| parse(&format!("spec.podCIDRs[{index}]"), text));
    let listed = listed.collect::<Result<Vec<IpNet>, _>>()?;
    check_families(&listed)?;
    match (single, listed.first()) {
        (Some(single), Some(first)) if single != *first => {
            Err(FieldError::new("spec.podCIDRs[0]", format!("is {first}, but podCIDR is {single}")))
        }
        (Some(single), None) => Ok(vec![single]),
        _ => Ok(listed),
    }
}

pub(super) fn check_families(networks: &[IpNet]) -> Result<(), FieldError> {
    match networks {
        [] | [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(()),
        _ => Err(FieldError::new("spec.podCIDRs", "may hold at most one range of each IP family")),
    }
}
