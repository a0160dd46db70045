//! Which pools are served, and with whose keys.

use cyclops_api::{
    Validate,
    cyclops::v1alpha1::{MachinePoolStatus, RKEMachinePool},
    kube::core::{GroupVersion, GroupVersionKind},
};
use k8s_openapi::api::core::v1::ObjectReference;

use super::Settings;
use crate::{Snapshot, model::PoolSet, text};

/// The one kind of `machineConfigRef` that is served.
pub const GROUP_KIND: &str = "AutoScalingGroup";

pub(super) fn stored(set: &PoolSet, pool: &RKEMachinePool) -> MachinePoolStatus {
    let found = set.status.pools.iter().find(|it| it.name == pool.name);
    found.cloned().unwrap_or_default().with_name(&pool.name)
}

fn group_of(pool: &RKEMachinePool) -> Option<&str> {
    let reference = &pool.machine_config_ref;
    reference.name.as_deref().filter(|_| reference.kind.as_deref() == Some(GROUP_KIND))
}

/// The pool's own group, and then the groups that it is moving out of.
pub(super) fn groups_of(set: &PoolSet, pool: &RKEMachinePool) -> Vec<String> {
    let (status, own) = (stored(set, pool), group_of(pool));
    let former =
        status.former_groups.into_iter().chain(status.group).filter(|it| Some(&**it) != own);
    own.map(str::to_owned).into_iter().chain(former).collect()
}

/// A pool that has the group already keeps it. Otherwise the first of the oldest set gets it.
fn holder<'a>(
    own: &'a PoolSet,
    snapshot: &'a Snapshot,
    group: &str,
) -> Option<(&'a PoolSet, &'a RKEMachinePool)> {
    let sets = snapshot.pool_sets.iter().filter(|it| it.meta.uid != own.meta.uid).chain([own]);
    let pools =
        sets.flat_map(|set| set.spec.rke_config.machine_pools.iter().map(move |pool| (set, pool)));
    let rivals = pools.filter(|(set, pool)| groups_of(set, pool).iter().any(|it| it == group));
    rivals.min_by_key(|(set, pool)| {
        let status = stored(set, pool);
        let has_had_it = status.former_groups.iter().chain(&status.group).any(|it| it == group);
        (!has_had_it, set.meta.created, &set.meta.name)
    })
}

fn secret_of<'a>(set: &'a PoolSet, pool: &'a RKEMachinePool) -> Result<Option<&'a str>, String> {
    let mut named = [&pool.cloud_credential_secret_name, &set.spec.cloud_credential_secret_name]
        .into_iter()
        .flatten();
    named.find(|it| !it.is_empty()).map(|it| own_secret(set, it)).transpose()
}

/// Rancher writes `namespace:name`.
pub(super) fn own_secret<'a>(set: &PoolSet, written: &'a str) -> Result<&'a str, String> {
    match written.split_once(':') {
        None => Ok(written),
        Some((namespace, name)) if *namespace == *set.namespace => Ok(name),
        Some(_) => Err(format!("the Secret {written} is not in the set's own namespace")),
    }
}

/// The Secret with the keys for this group, if a pool names one.
pub fn credentials_for<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    group: &str,
) -> Option<&'a str> {
    let (set, pool) = holder(snapshot.pool_sets.iter().next()?, snapshot, group)?;
    secret_of(set, pool).ok().filter(|_| text::is_listed(group, &settings.groups))?
}

/// Checks that the pool may be served, and returns its groups.
pub(super) fn admit(
    set: &PoolSet,
    pool: &RKEMachinePool,
    snapshot: &Snapshot,
    settings: &Settings,
) -> Result<Vec<String>, String> {
    pool.validate().map_err(|errors| errors.to_string())?;
    secret_of(set, pool)?;
    group_of(pool).ok_or(format!("machineConfigRef.kind must be {GROUP_KIND}"))?;
    let groups = groups_of(set, pool);
    for group in &groups {
        if group.starts_with("karpenter:") {
            return Err(format!("{group} is no {GROUP_KIND}: Karpenter sizes its pools itself"));
        }
        if !text::is_listed(group, &settings.groups) {
            return Err(format!("the operator's --pool-groups does not list {group}"));
        }
        if let Some((other_set, other)) =
            holder(set, snapshot, group).filter(|(_, it)| !std::ptr::eq(*it, pool))
        {
            let (pool, set) = (&other.name, &other_set.meta.name);
            return Err(format!("group {group} belongs to pool {pool} of {set}"));
        }
    }
    Ok(groups)
}

/// The groups of the pools that are served.
pub fn groups_to_read(set: &PoolSet, snapshot: &Snapshot, settings: &Settings) -> Vec<String> {
    let pools = set.spec.rke_config.machine_pools.iter();
    pools.filter_map(|pool| admit(set, pool, snapshot, settings).ok()).flatten().collect()
}

/// The kind and name of the object that `infrastructureRef` names.
pub fn infrastructure<'a>(
    reference: &'a ObjectReference,
    namespace: &str,
) -> Result<(GroupVersionKind, &'a str), String> {
    let ObjectReference { api_version: Some(version), kind: Some(kind), name: Some(name), .. } =
        reference
    else {
        return Err("give its apiVersion, kind and name".to_owned());
    };
    if reference.namespace.as_ref().is_some_and(|it| !it.is_empty() && it != namespace) {
        return Err("it is not in the set's own namespace".to_owned());
    }
    let has_names = version.split('/').all(is_name) && is_name(name);
    let version = version.parse::<GroupVersion>().ok().filter(|_| has_names);
    Ok((version.ok_or("its apiVersion or its name is invalid")?.with_kind(kind), name))
}

/// Whether the text is a name that may become a part of a URL.
pub fn is_name(text: &str) -> bool {
    cyclops_api::names::check_dns_subdomain(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pools_secret_comes_before_the_sets_and_from_no_other_namespace() {
        let mut set = PoolSet { namespace: "ns".into(), ..PoolSet::default() };
        set.spec.cloud_credential_secret_name = Some("common".to_owned());
        for (written, secret) in
            [("", Some("common")), ("ns:own", Some("own")), ("other:own", None)]
        {
            let pool = RKEMachinePool::default().with_cloud_credential_secret_name(written);
            assert_eq!(secret_of(&set, &pool).ok(), secret.map(Some), "{written}");
        }
    }
}
