//! The credentials, what IAM allows them, and the hazards of each group.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use cyclops_api::{
    GoDuration,
    atlassian::v1::{self as api, SurgeStrategy},
    cyclops::v1alpha1::MachinePoolSet,
};
use cyclops_cloud_provider::{Access, CloudProvider, Feature, MemberState, karpenter, registry};
use cyclops_plan::{
    Settings, Timestamp,
    model::{NodeGroup, PoolSet, Request},
    preview::{self, Hazard, Premises, Times},
};
use kube::api::{DynamicObject, ListParams};
use serde_json::json;

use super::{Checks, Grade, Operator};
use crate::{
    cluster::Cluster,
    plan::{cloud, survey},
};

/// Each feature, with the statement of the documented policy that allows it.
const STATEMENTS: [(Feature, &str); 8] = [
    (Feature::Detach, "Cycle"),
    (Feature::RollBack, "RollBackAnyGroup"),
    (Feature::Retire, "ResizeAndMaxUnavailable"),
    (Feature::Resize, "ResizeAndMaxUnavailable"),
    (Feature::LoadBalancers, "LoadBalancers"),
    (Feature::Preflight, "FindTroubleEarly"),
    (Feature::Observe, "Observe"),
    (Feature::Pools, "MachinePools"),
];

/// The features that are used on each cloud group.
type Uses = BTreeMap<String, Vec<Feature>>;

pub(super) async fn check(
    cluster: &Cluster,
    operators: &[Operator],
    checks: &mut Checks,
) -> Result<()> {
    let is_replaced = |group: &NodeGroup| group.object.spec.cycle_settings.in_place.is_none();
    let (api, all) = (cluster.untyped::<api::NodeGroup>(), ListParams::default());
    let node_groups =
        cluster.list(api, all, |it| Some(NodeGroup::from(it)).filter(is_replaced)).await;
    let node_groups = node_groups.context("cannot list NodeGroups")?;
    let uses = uses(cluster, operators, &node_groups).await?;
    anyhow::ensure!(!uses.is_empty(), "no NodeGroup or machine pool names a group to check");
    let is_pool = |name: &String| registry::split(name).0 == karpenter::NAME;
    let (pools, uses): (Uses, Uses) = uses.into_iter().partition(|(name, _)| is_pool(name));
    let (of_pools, others) = node_groups.into_iter().partition(|it| it.groups.iter().any(is_pool));
    if !pools.is_empty() {
        let outcome =
            check_pools(cluster, operators, (pools.into_keys().collect(), of_pools), checks).await;
        checks.attempt("Karpenter", outcome);
    }
    check_groups(cluster, operators, (uses, others), checks).await
}

/// The operator's rights on NodeClaims are among its roles, which are checked with it.
async fn check_pools(
    cluster: &Cluster,
    operators: &[Operator],
    (names, node_groups): (Vec<String>, Vec<NodeGroup>),
    checks: &mut Checks,
) -> Result<()> {
    if !operators.is_empty() && !operators.iter().any(Operator::has_karpenter) {
        let remedy = "Add karpenter to the chart's value cloudProvider.";
        checks.add(Grade::Problem, "Karpenter", "no operator has that provider", remedy);
    }
    let provider = cloud::connect(cluster, &names).await?;
    let found = provider.groups(&names).await?;
    for name in names.iter().filter(|name| found.iter().all(|it| it.name != **name)) {
        let subject = format!("cloud group {name}");
        checks.add(
            Grade::Problem,
            &subject,
            "this cluster has no such NodePool",
            "Correct the name.",
        );
    }
    check_hazards(cluster, operators, (&provider, node_groups), checks).await
}

async fn check_groups(
    cluster: &Cluster,
    operators: &[Operator],
    (uses, node_groups): (Uses, Vec<NodeGroup>),
    checks: &mut Checks,
) -> Result<()> {
    let names: Vec<_> = uses.keys().cloned().collect();
    let Some(first) = names.first() else { return Ok(()) };
    let connection = async {
        let provider = cloud::connect(cluster, &names).await?;
        anyhow::Ok((provider.groups(&names).await?, provider))
    };
    let (groups, provider) = match connection.await {
        Ok(connected) => connected,
        Err(error) => {
            let remedy = "Set AWS_REGION, and credentials that have the statement Cycle.";
            checks.add(Grade::Problem, "Credentials", format!("{error:#}"), remedy);
            return Ok(());
        }
    };
    check_caller(cluster, operators, provider.caller(first).await.ok().flatten(), checks).await;
    for (name, features) in &uses {
        let subject = format!("cloud group {name}");
        let Some(group) = groups.iter().find(|group| group.name == *name) else {
            let remedy = "Correct the name, or the region.";
            checks.add(
                Grade::Problem,
                &subject,
                "this account and region have no such group",
                remedy,
            );
            continue;
        };
        let member = group.members.iter().find(|it| it.state == MemberState::InService);
        let member = member.map(|member| member.provider_id.as_str());
        let outcome = check_permissions(&provider, (name, member), features, checks).await;
        checks.attempt(&subject, outcome);
    }
    check_hazards(cluster, operators, (&provider, node_groups), checks).await
}

async fn uses(
    cluster: &Cluster,
    operators: &[Operator],
    node_groups: &[NodeGroup],
) -> Result<Uses> {
    use Feature::{Detach, LoadBalancers, Observe, Preflight, Resize, Retire, RollBack};
    let mut uses = Uses::new();
    let observes = operators.iter().any(|it| it.runs("observer"));
    for node_group in node_groups {
        let settings = &node_group.object.spec.cycle_settings;
        let own: &[_] = match settings.strategy() {
            _ if settings.drains_first() => &[Retire],
            SurgeStrategy::Resize => &[Retire, Resize],
            _ => &[Detach, RollBack],
        };
        for name in &node_group.groups {
            let features = uses.entry(name.clone()).or_default();
            features.extend([own, &[LoadBalancers, Preflight]].concat());
            features.extend(observes.then_some(Observe));
        }
    }
    if operators.iter().any(|it| it.runs("pools")) {
        let (api, all) = (cluster.untyped::<MachinePoolSet>(), ListParams::default());
        let sets = cluster.list(api, all, |it| Some(PoolSet::from(it))).await?;
        let has_keys = |set: &PoolSet| {
            let pools = set.spec.rke_config.machine_pools.iter();
            let secrets = pools.map(|pool| &pool.cloud_credential_secret_name);
            secrets
                .chain([&set.spec.cloud_credential_secret_name])
                .flatten()
                .any(|it| !it.is_empty())
        };
        // Such groups may be in another account.
        let pools = sets.into_iter().filter(|it| !has_keys(it)).flat_map(|set| set.status.pools);
        for name in pools.filter_map(|pool| pool.group) {
            uses.entry(name).or_default().extend(STATEMENTS.map(|(feature, _)| feature));
        }
    }
    Ok(uses)
}

async fn check_caller(
    cluster: &Cluster,
    operators: &[Operator],
    caller: Option<String>,
    checks: &mut Checks,
) {
    let own = caller.as_deref().unwrap_or("whoever this program runs as");
    checks.pass("Credentials", format!("the groups can be read. All below holds for {own}"));
    for operator in operators.iter().filter(|it| it.uses_cloud()) {
        let Some(role) = operator.iam_role(cluster).await else { continue };
        let assumed = format!(":assumed-role/{}/", role.rsplit('/').next().unwrap_or_default());
        if !own.contains(&assumed) {
            let Operator { name, home, .. } = operator;
            let remedy = format!(
                "Check that too: kubectl exec -n {home} deployment/{name} -- kubectl-cycle doctor"
            );
            checks.add(Grade::Warning, "Credentials", format!("the operator has {role}"), &remedy);
        }
    }
}

async fn check_permissions(
    provider: &impl CloudProvider,
    (group, member): (&str, Option<&str>),
    features: &[Feature],
    checks: &mut Checks,
) -> Result<()> {
    let mut granted = Vec::new();
    for (feature, statement) in STATEMENTS.iter().filter(|(it, _)| features.contains(it)) {
        let statement = format!("the statement {statement} of docs/examples/iam-policy.json");
        let (remedy, if_lacking) =
            (format!("Add {statement}."), format!("See that the policy has {statement}."));
        for permission in provider.permissions(group, member, *feature).await? {
            let subject = format!("{} on {group}", permission.action);
            let grade = if permission.is_required { Grade::Problem } else { Grade::Warning };
            match permission.access {
                Access::Denied(denial) => checks.add(grade, &subject, denial, &remedy),
                Access::Unknown(cause) => checks.add(Grade::Unknown, &subject, cause, &if_lacking),
                _ => granted.push(permission.action),
            }
        }
    }
    checks.pass(&format!("IAM on {group}"), format!("it allows {}", granted.join(", ")));
    Ok(())
}

async fn check_hazards(
    cluster: &Cluster,
    operators: &[Operator],
    (provider, node_groups): (&impl CloudProvider, Vec<NodeGroup>),
    checks: &mut Checks,
) -> Result<()> {
    let mut survey = survey::take(cluster).await?;
    let duration =
        |flag| operators.iter().find_map(|it| it.flag(flag)?.parse::<GoDuration>().ok()?.to_std());
    let settings = Settings {
        load_balancer_delay: duration("load-balancer-delay"),
        unread_load_balancer_delay: duration("unread-load-balancer-delay")
            .unwrap_or(Settings::UNREAD_LOAD_BALANCER_DELAY),
        ..Settings::default()
    };
    let mut told = BTreeSet::new();
    for NodeGroup { meta, object, selector, .. } in node_groups {
        let subject = format!("NodeGroup {}", meta.name);
        if let Err(problem) = selector {
            checks.add(Grade::Problem, &subject, problem, "Correct it.");
            continue;
        }
        let mut request = object.to_request("cli");
        request.metadata.name = Some("doctor".to_owned());
        let request = Request::from(serde_json::from_value::<DynamicObject>(json!(request))?);
        let (now, before) = (Timestamp::now(), checks.0.len());
        let groups =
            cloud::read_groups(provider, &mut survey.snapshot, &request, (&settings, now)).await?;
        let (times, surroundings) = (Times::default(), &survey.surroundings);
        let premises = Premises { settings: &settings, times, cloud: &groups, surroundings, now };
        for finding in preview::of_cloud(&mut survey.snapshot, request, &premises) {
            // The permissions have been tried one by one.
            if finding.hazard != Hazard::MissingPermission
                && told.insert((finding.object.clone(), finding.message.clone()))
            {
                let grade = if finding.blocks { Grade::Problem } else { Grade::Warning };
                let subject = format!("{subject}, {}", finding.object);
                checks.add(grade, &subject, finding.message, finding.remedy);
            }
        }
        if checks.0.len() == before {
            checks.pass(&subject, "its groups have no further hazard");
        }
    }
    Ok(())
}
