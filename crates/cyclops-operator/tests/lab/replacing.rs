//! Requests that succeed.

use cyclops_api::atlassian::v1::{
    Canary, CycleNodeStatusPhase, ValidationOptions, WaitReason, keys,
};
use cyclops_lab::{
    GROUP_LABEL,
    aws::Machine,
    judge::{Fact, Verdict},
};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_full_cycle_replaces_every_node_within_the_budgets() -> Result<()> {
    let mut lab = lab([Group::new("workers", 6).with_limits(6, 6)]).await?;
    lab.deploy([
        apps::deployment("web", 6),
        apps::budget("web", 1),
        apps::stateful_set("db", 3),
        apps::budget("db", 1),
        apps::daemon_set("agent"),
    ])
    .await?;
    lab.cloud().release_image("workers", Machine::Healthy);
    let _operator = operator(&lab, &[]).await?;

    let began = k8s_openapi::jiff::Timestamp::now();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/examples/request.yaml");
    lab.plane.kubectl(&["apply", "--filename", example]).await?;
    lab.plane
        .kubectl(&[
            "wait",
            "--namespace=kube-system",
            "--for=condition=Complete",
            "--timeout=3m",
            "cnr/new-image",
        ])
        .await?;

    let status = succeeds(&lab, "new-image").await?;
    assert_eq!(
        (status.num_nodes_cycled, status.nodes_to_terminate.len(), status.nodes_available.len()),
        (Some(6), 6, 0)
    );
    let nodes = lab.nodes().await?;
    assert_eq!(
        nodes.iter().map(|node| node.labels()["image"].as_str()).collect::<Vec<_>>(),
        ["v2"; 6]
    );
    assert!(!nodes.iter().any(|node| node.annotations().contains_key(keys::SCALE_DOWN_DISABLED)));
    let phases: Vec<_> =
        lab.cycles().await?.into_iter().map(|cycle| cycle.status.unwrap().phase).collect();
    assert_eq!(phases, vec![CycleNodeStatusPhase::Successful; 6]);

    let verdict = kept_promises(&lab).await;
    assert_eq!((verdict.widest, verdict.apps["web"].lowest, verdict.apps["db"].lowest), (3, 5, 2));
    let actions: Vec<_> = lab.cloud().calls.keys().copied().collect();
    assert_eq!(
        actions,
        [
            "DescribeAutoScalingGroups",
            "DescribeInstanceAttribute",
            "DescribeInstanceRefreshes",
            "DescribeInstances",
            "DetachInstances",
            "TerminateInstances",
            "trials"
        ]
    );
    let calls = lab.plane.operator_calls()?;
    let calls: Vec<_> = calls.iter().filter(|call| call.is_work() && call.at >= began).collect();
    assert!(calls.len() <= 20 * 6 + verdict.evictions * 6 / 5, "{calls:#?}");
    assert_eq!(verdict.evictions, 9, "each pod moves once");
    let described =
        lab.plane.kubectl(&["describe", "--namespace=kube-system", "cnr/new-image"]).await?;
    assert_mentions(&described, &["DetachingNodes", "CordoningNodes", "Successful"]);

    // A request that has ended holds nothing up, and takes its records with it.
    lab.plane.kubectl(&["delete", "--filename", example]).await?;
    eventually("the records to go", async || Ok(lab.cycles().await?.is_empty().then_some(()))).await
}

#[tokio::test]
async fn named_nodes_of_several_groups_go_in_their_order() -> Result<()> {
    let lab = lab([Group::new("a", 2), Group::new("b", 2)]).await?;
    let _operator = operator(&lab, &[]).await?;
    let mut request = Lab::request("named", "a", 1);
    request.spec = (request.spec.with_node_groups_list(["b", "", "a"]))
        .with_selector(
            format!("{GROUP_LABEL} in (a,b)")
                .parse::<cyclops_api::Selector>()
                .unwrap()
                .to_label_selector()
                .unwrap(),
        )
        .with_node_names(["b-4", "long-gone", "a-1"])
        .with_validation_options(ValidationOptions::default().with_skip_missing_named_nodes(true));
    lab.submit(&request).await?;

    succeeds(&lab, "named").await?;
    let terminated = kept_promises(&lab).await.terminated;
    let names: Vec<_> =
        terminated.iter().map(|id| lab.cloud().instance(id).unwrap().node_name()).collect();
    assert_eq!(names, ["b-4", "a-1"]);
    assert_eq!(node_names(&lab).await?, ["a-2", "a-6", "b-3", "b-5"].map(String::from).into());
    Ok(())
}

#[tokio::test]
async fn targets_that_are_not_ready_are_replaced_too() -> Result<()> {
    let mut lab = lab([Group::new("workers", 3)]).await?;
    lab.deploy([apps::deployment("web", 6), apps::daemon_set("agent")]).await?;
    lab.cut_power("workers-2").await;
    let stopped = lab.cloud().members("workers").last().unwrap().id.clone();
    lab.cloud().stop(&stopped);
    let _operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("broken", "workers", 3)).await?;

    succeeds(&lab, "broken").await?;
    assert_eq!(
        node_names(&lab).await?,
        ["workers-4", "workers-5", "workers-6"].map(String::from).into()
    );
    kept_promises(&lab).await;
    Ok(())
}

#[tokio::test]
async fn a_replacement_is_shielded_from_the_autoscaler_unless_its_node_group_opts_out() -> Result<()>
{
    let lab = lab([Group::new("workers", 1), Group::new("others", 1)]).await?;
    lab.plane
        .kubectl(&[
            "apply",
            "--filename",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/examples/node-group.yaml"),
        ])
        .await?;
    let _operator = operator(&lab, &["--cnr-scale-up-wait=1h"]).await?;

    for (group, is_shielded) in [("others", true), ("workers", false)] {
        lab.submit(&Lab::request(group, group, 1)).await?;
        waits(&lab, group, WaitReason::Replacement, "--cnr-scale-up-wait is 1h").await?;
        let replacement = node(&lab, state_of(&lab, group).members.first().unwrap()).await?;
        assert_eq!(
            replacement.annotations().contains_key(keys::SCALE_DOWN_DISABLED),
            is_shielded,
            "{group}"
        );
    }
    assert!(!lab.nodes().await?.iter().any(is_cordoned));
    Ok(())
}

#[tokio::test]
async fn in_a_load_balanced_group_a_quarter_awaits_replacement_at_once() -> Result<()> {
    let lab = lab([Group { has_load_balancer: true, ..Group::new("workers", 8) }]).await?;
    lab.cloud().edit_group("workers", |group| group.can_launch = false);
    let _operator = operator(&lab, &["--unread-load-balancer-delay=1s"]).await?;
    lab.submit(&Lab::request("all", "workers", 0)).await?;

    waits(&lab, "all", WaitReason::Replacement, "no replacement has joined").await?;
    assert_eq!(state_of(&lab, "workers").outside.len(), 2);
    lab.cloud().edit_group("workers", |group| group.can_launch = true);
    succeeds(&lab, "all").await?;
    assert_eq!(kept_promises(&lab).await.terminated.len(), 8);
    Ok(())
}

#[tokio::test]
async fn the_judge_knows_the_targets_of_a_request_that_it_first_sees_admitted() -> Result<()> {
    let lab = lab([Group::new("workers", 1)]).await?;
    let _operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("all", "workers", 1)).await?;
    succeeds(&lab, "all").await?;

    let mut history = lab.history().await;
    history.retain(|(_, fact)| !matches!(fact, Fact::Request(it) if !it.is_admitted()));
    let verdict = Verdict::on(&history);
    assert!(verdict.breaches.is_empty() && verdict.terminated.len() == 1, "{verdict:#?}");
    Ok(())
}

#[tokio::test]
async fn a_second_request_for_a_group_waits_its_turn_and_spares_the_new_nodes() -> Result<()> {
    let lab = lab([Group::new("workers", 3)]).await?;
    lab.submit(&Lab::request("first", "workers", 1)).await?;
    lab.submit(&Lab::request("second", "workers", 1)).await?;
    let _operator = operator(&lab, &[]).await?;

    waits(&lab, "second", WaitReason::OtherRequest, "request first is working on group workers")
        .await?;
    succeeds(&lab, "first").await?;
    succeeds(&lab, "second").await?;
    assert_eq!(kept_promises(&lab).await.terminated.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_policy_against_our_taint_does_not_hold_up_the_cycle() -> Result<()> {
    let lab = lab([Group::new("workers", 2)]).await?;
    let (version, name) = ("admissionregistration.k8s.io/v1", json!({ "name": "no-taints" }));
    let nodes = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"] });
    let rule = "!object.spec.?taints.orValue([]).exists(taint, taint.effect == 'PreferNoSchedule')";
    let policy = json!({ "matchConstraints": { "resourceRules": [nodes] }, "validations": [{ "expression": rule }] });
    let binding = json!({ "policyName": "no-taints", "validationActions": ["Deny"] });
    lab.plane
        .apply([
            json!({ "apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": name, "spec": policy }),
            json!({ "apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": name, "spec": binding }),
        ])
        .await?;
    let taint = ["taint", "--dry-run=server", "node", "workers-1", "probe:PreferNoSchedule"];
    eventually("the policy to hold", async || Ok(lab.plane.kubectl(&taint).await.err())).await?;

    let operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("all", "workers", 1)).await?;
    succeeds(&lab, "all").await?;
    assert_mentions(&operator.log(), &["no-taints"]);
    Ok(())
}

#[tokio::test]
async fn a_rollout_in_mid_cycle_leaves_pods_that_prefer_it_apart() -> Result<()> {
    let mut lab = lab([Group::new("workers", 5)]).await?;
    let term = json!({ "labelSelector": { "matchLabels": { "app": "dns" } }, "topologyKey": "kubernetes.io/hostname" });
    let mut dns = apps::deployment("dns", 2);
    dns["spec"]["template"]["spec"]["affinity"] = json!({ "podAntiAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": term }],
    } });
    lab.deploy([dns]).await?;
    let _operator = operator(&lab, &[]).await?;
    let mut request = Lab::request("slow", "workers", 1);
    let soak = std::time::Duration::from_hours(1);
    request.spec.cycle_settings.canary = Some(Canary::default().with_nodes(1).with_soak(soak));
    lab.submit(&request).await?;
    waits(&lab, "slow", WaitReason::Canary, "soak").await?;

    lab.plane.kubectl(&["rollout", "restart", "deployment/dns"]).await?;
    lab.plane.kubectl(&["rollout", "status", "deployment/dns"]).await?;
    let pods = lab.pods().await?.into_iter().filter(|it| it.metadata.deletion_timestamp.is_none());
    let hosts: Vec<_> = pods.filter_map(|pod| pod.spec?.node_name).collect();
    assert!(hosts.len() == 2 && hosts[0] != hosts[1], "{hosts:?}");
    Ok(())
}

#[tokio::test]
async fn a_cycle_needs_no_right_that_the_roles_of_0_1_0_lack() -> Result<()> {
    let mut lab = lab([Group::new("workers", 1)]).await?;
    let added = ["csinodes", "daemonsets", "services", "ingresses", "targetgroupbindings"];
    let roles = lab.plane.roles("cycle").await?;
    let roles = added.iter().fold(roles, |roles, kind| roles.replace(kind, "nothings"));
    lab.plane.kubectl_with_input(&["apply", "--server-side", "--filename=-"], &roles).await?;
    lab.deploy([apps::daemon_set("agent"), apps::deployment("web", 2)]).await?;
    let operator = operator(&lab, &["--unread-load-balancer-delay=8s"]).await?;
    lab.submit(&Lab::request("upgraded", "workers", 1)).await?;
    waits(&lab, "upgraded", WaitReason::LoadBalancer, "may not list Services").await?;
    succeeds(&lab, "upgraded").await?;
    assert_eq!(operator.log().matches("decisions leave it out").count(), 5, "{}", operator.log());
    kept_promises(&lab).await;
    Ok(())
}
