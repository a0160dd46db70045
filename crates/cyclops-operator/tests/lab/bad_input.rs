//! Requests that cannot be carried out.

use cyclops_api::atlassian::v1::{CycleNodeRequest, CycleNodeStatusPhase, HealthCheck};
use cyclops_lab::GROUP_LABEL;

use crate::support::*;

fn edited(name: &str, edit: impl FnOnce(&mut Value)) -> Value {
    let mut request = serde_json::to_value(Lab::request(name, "a", 1)).unwrap();
    request["metadata"]["namespace"] = NAMESPACE.into();
    edit(&mut request["spec"]);
    request
}

#[tokio::test]
async fn bad_input_fails_with_its_cause_and_touches_nothing() -> Result<()> {
    let lab = lab([Group::new("a", 2), Group::new("b", 1)]).await?;
    let check = HealthCheck::default()
        .with_endpoint("http://{{ .NodeIP }}/")
        .with_wait_period(std::time::Duration::from_secs(5));
    let cases = [
        (edited("empty", |spec| spec["selector"] = json!({})), "spec.selector: is empty"),
        (
            edited("invalid", |spec| {
                spec["selector"] =
                    json!({ "matchExpressions": [{ "key": "x", "operator": "NotIn" }] })
            }),
            "spec.selector.matchExpressions[0].values: NotIn needs at least one value",
        ),
        (
            edited("no-group", |spec| spec["nodeGroupName"] = "".into()),
            "spec.nodeGroupName: name a cloud group",
        ),
        (
            edited("loopback", |spec| {
                (spec["healthChecks"], spec["nodeNames"]) = (json!([check]), json!(["a-1"]))
            }),
            "healthChecks[0] of a-1: 127.1.0.1 is a loopback or link-local address",
        ),
        (
            edited("template", |spec| {
                spec["healthChecks"] = json!([check.clone().with_endpoint("http://{{ .Node }}")])
            }),
            "spec.healthChecks[0].endpoint: only .NodeIP",
        ),
        (
            edited("pattern", |spec| {
                spec["healthChecks"] = json!([check.clone().with_regex_match("(ok")])
            }),
            "spec.healthChecks[0].regexMatch: is not a usable regular expression",
        ),
        (
            edited("no-match", |spec| spec["selector"]["matchLabels"][GROUP_LABEL] = "c".into()),
            "no node matches the selector node-group=c",
        ),
        (
            edited("unknown-node", |spec| spec["nodeNames"] = json!(["a-1", "b-3"])),
            "that the selector matches: b-3",
        ),
        (
            edited("unknown-group", |spec| spec["nodeGroupsList"] = json!(["typo"])),
            "no group named \"typo\"",
        ),
        (
            edited("too-narrow", |spec| spec["nodeGroupsList"] = json!(["b"])),
            "misses nodes of group b: b-3",
        ),
        (
            edited("too-wide", |spec| {
                spec["selector"] = json!({ "matchLabels": { "kubernetes.io/os": "linux" } })
            }),
            "matches nodes that are not in a: b-3",
        ),
    ];
    let versions = async || {
        Ok::<_, cyclops_lab::Error>(
            lab.nodes().await?.iter().map(ResourceExt::resource_version).collect::<Vec<_>>(),
        )
    };
    let _operator = operator(&lab, &[]).await?;
    let before = versions().await?;

    lab.plane.apply(cases.iter().map(|(request, _)| request.clone())).await?;
    for (request, cause) in &cases {
        fails(&lab, request["metadata"]["name"].as_str().unwrap(), &[cause]).await?;
    }
    assert_eq!(versions().await?, before);
    assert!(
        lab.cloud()
            .calls
            .keys()
            .all(|action| action.starts_with("Describe") || *action == "trials")
    );
    assert!(lab.cycles().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_malformed_request_or_a_hand_made_record_harms_only_itself() -> Result<()> {
    let lab = lab([Group::new("a", 1), Group::new("b", 1)]).await?;
    // As if it had been stored under the Go Cyclops's definition, which does not check durations.
    let rules = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/cycleSettings/\
                 properties/cyclingTimeout/x-kubernetes-validations";
    let patch = format!("--patch={}", json!([{ "op": "remove", "path": rules }]));
    lab.plane
        .kubectl(&[
            "patch",
            "crd",
            <CycleNodeRequest as kube::CustomResourceExt>::crd_name(),
            "--type=json",
            &patch,
        ])
        .await?;
    let malformed =
        edited("malformed", |spec| spec["cycleSettings"]["cyclingTimeout"] = "1d".into());
    let hand_made = json!({
        "apiVersion": "atlassian.com/v1",
        "kind": "CycleNodeStatus",
        "metadata": { "name": "hand-made", "namespace": NAMESPACE },
        "spec": { "nodeName": "a-1", "cycleSettings": { "method": "Drain" } },
    });
    eventually("the definition to change", async || {
        Ok(lab.plane.apply([malformed.clone(), hand_made.clone()]).await.ok())
    })
    .await?;

    let _operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("sound", "b", 1)).await?;
    succeeds(&lab, "sound").await?;

    let status = lab
        .plane
        .kubectl(&[
            "get",
            "--namespace",
            NAMESPACE,
            "cnr/malformed",
            "--output=jsonpath={.status.phase} {.status.message}",
        ])
        .await?;
    assert_mentions(
        &status,
        &["Failed spec.cycleSettings.cyclingTimeout: \"1d\" is not a duration"],
    );
    let refused = lab.cycles().await?.remove(0).status.unwrap();
    assert_eq!(refused.phase, CycleNodeStatusPhase::Failed);
    assert_mentions(&refused.message, &["refused"]);
    assert!(node_names(&lab).await?.contains("a-1"));
    kept_promises(&lab).await;
    Ok(())
}
