//! `kubectl cycle doctor`.

use cyclops_api::atlassian::v1::SurgeStrategy;
use cyclops_lab::{
    CHART, Lab, PodTimes, Result,
    aws::{Group, TargetGroup},
    eventually,
};
use serde_json::{Value, json};

use crate::support::{assert_ends, assert_only_read, cycle, in_lab, operator_path};

async fn kubectl(lab: &Lab, command: &str) -> Result<String> {
    lab.plane.kubectl(&command.split(' ').collect::<Vec<_>>()).await
}

/// The chart, with a NodeGroup for each strategy. No container runs, so nobody leads.
async fn installed() -> Result<Lab> {
    let lab = Lab::start(["workers", "resized"].map(|it| Group::new(it, 2)), PodTimes::default());
    let lab = lab.await?;
    let roles = lab.plane.roles("cycle").await?;
    lab.plane.kubectl_with_input(&["delete", "--filename=-"], &roles).await?;
    lab.plane.helm(&["install", "cyclops", CHART, "--wait"]).await?;
    let mut resized = Lab::node_group("resized", 2);
    resized.spec.cycle_settings.surge_strategy = Some(SurgeStrategy::Resize);
    lab.plane.apply([json!(Lab::node_group("workers", 1)), json!(resized)]).await?;
    lab.cloud().add_target_group(TargetGroup::new("web", &["workers"]));
    Ok(lab)
}

#[tokio::test]
async fn a_sound_installation_passes_and_nothing_changes() -> Result<()> {
    let lab = installed().await?;
    assert_ends(&in_lab(&lab, "doctor").await, 1, &["nobody leads", "Problems: 1."]);
    let _leader = lab.start_operator(&operator_path(), &[]).await?;
    let run = eventually("a leader", async || {
        Ok(Some(in_lab(&lab, "doctor").await).filter(|run| run.code == 0))
    })
    .await?;
    let passed = ["Definition nodegroups", "it has all", "ec2:TerminateInstances", "no further"];
    assert_ends(&run, 0, &passed);
    assert_ends(&run, 0, &["Problems: 0. Warnings: 0. Not checked: 0."]);
    assert_only_read(&lab);
    assert_ends(&cycle(&lab.plane, "doctor --no-cloud"), 0, &["Not checked: 0."]);
    Ok(())
}

#[tokio::test]
async fn each_fault_of_an_installation_is_named_with_its_remedy() -> Result<()> {
    let lab = installed().await?;
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/selector";
    let older = json!([{ "op": "remove", "path": format!("{field}/properties/matchExpressions") }]);
    for command in [
        "delete crd cyclenodestatuses.atlassian.com",
        &format!("patch crd cyclenoderequests.atlassian.com --type=json --patch={older}"),
        "delete clusterrolebinding cyclops-cycle",
        "annotate -n kube-system sa/cyclops eks.amazonaws.com/role-arn=arn:aws:iam::1:role/ops",
    ] {
        kubectl(&lab, command).await?;
    }
    let mut metal = Lab::node_group("metal", 1);
    metal.spec.node_group_name.clear();
    metal.spec.cycle_settings =
        cyclops_lab::maintenance::request("", "metal", 1).spec.cycle_settings;
    lab.plane.apply([json!(Lab::node_group("absent", 1)), json!(metal)]).await?;
    lab.cloud().denied.extend(["TerminateInstances", "DescribeTargetHealth"]);
    lab.cloud().edit_group("resized", |group| group.suspended.extend(["Terminate"]));
    lab.cloud().edit_instance("workers-2", |it| it.image.protection = Some("disableApiStop"));

    let run = in_lab(&lab, "doctor -o json").await;
    assert_ends(&run, 1, &[]);
    let report: Value = serde_json::from_str(&run.out)?;
    assert_eq!(report["healthy"], false);
    for (grade, subject, message, remedy) in [
        ("problem", "cyclenodestatuses", "not installed", "kubectl apply"),
        ("problem", "cyclenoderequests", ".spec.selector.matchExpressions", "kubectl apply"),
        ("problem", "Roles", "pods/eviction", "Upgrade the chart"),
        ("warning", "Roles", "services", "Upgrade the chart"),
        ("warning", "Credentials", "role/ops", "kubectl exec"),
        ("problem", "NodeGroup metal", "without --maintenance-namespace", "maintenance.namespace"),
        ("problem", "absent", "no such group", "region"),
        ("problem", "ec2:TerminateInstances on workers", "", "statement Cycle"),
        ("warning", "DescribeTargetHealth on workers", "", "statement LoadBalancers"),
        ("problem", "NodeGroup resized", "Terminate process is suspended", ""),
        ("problem", "NodeGroup workers", "workers-2 has stop protection", ""),
    ] {
        let is_it = |check: &Value| {
            let has = |key: &str, part| check[key].as_str().unwrap().contains(part);
            has("grade", grade)
                && has("subject", subject)
                && has("message", message)
                && has("remedy", remedy)
                && check["remedy"] != ""
        };
        assert!(report["checks"].as_array().unwrap().iter().any(is_it), "{subject}: {report:#}");
    }
    assert_only_read(&lab);

    let unreachable = cycle(&lab.plane, "doctor");
    assert_ends(&unreachable, 1, &["PROBLEM  Credentials", "Set AWS_REGION"]);
    lab.plane
        .helm(&["upgrade", "cyclops", CHART, "--set=maintenance.namespace=maintenance"])
        .await?;
    let templates = ["has no PodTemplate work", "its PodTemplate reboot exists"];
    assert_ends(&cycle(&lab.plane, "doctor --no-cloud"), 1, &templates);
    lab.plane.helm(&["uninstall", "cyclops"]).await?;
    assert_ends(&cycle(&lab.plane, "doctor --no-cloud"), 1, &["Install the chart."]);
    Ok(())
}
