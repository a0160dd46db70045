//! One bad object, tenant or account harms only itself.

use std::sync::{Arc, Mutex};

use cyclops_api::atlassian::v1::{CycleNodeRequest, HealthCheck, WaitReason};
use cyclops_lab::{TENANT, Tenant};
use tokio::{io::AsyncReadExt, net::TcpListener};

use crate::support::*;

const CONTROLLERS: &str = "cycle,observer,budgets,etcd";

/// How many connections are open, and the most that have been.
type Connections = Arc<Mutex<(usize, usize)>>;

/// A hook that never answers.
async fn listen(listener: TcpListener, connections: Connections) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let connections = connections.clone();
        tokio::spawn(async move {
            let count = |by| {
                let (open, most) = &mut *connections.lock().unwrap();
                *open = open.strict_add_signed(by);
                *most = *open.max(most);
            };
            count(1);
            drop(stream.read_to_end(&mut Vec::new()).await);
            count(-1);
        });
    }
}

/// These need rights in the operator's own namespace.
fn doomed_requests() -> [CycleNodeRequest; 2] {
    let [mut patterned, mut misnamed] =
        ["patterned", "misnamed"].map(|name| Lab::request(name, "theirs", 1));
    let check = HealthCheck::default()
        .with_endpoint("http://{{ .NodeIP }}/")
        .with_wait_period(std::time::Duration::from_secs(5))
        .with_regex_match(format!("(?i){}", r"[\x{0}-\x{10FFFF}]".repeat(200)));
    patterned.spec.health_checks = vec![check; 8];
    misnamed.spec.node_group_name = "x".repeat(256);
    [patterned, misnamed]
}

async fn leader(lab: &Lab) -> Result<String> {
    let fields = "--output=jsonpath={.spec.holderIdentity} {.spec.leaseTransitions}";
    lab.plane.kubectl(&["get", "--namespace", NAMESPACE, "lease/cyclops", fields]).await
}

async fn assert_names_the_unreadable(lab: &Lab, operator: &Operator) -> Result<()> {
    for (kind, name) in Tenant::UNREADABLE {
        let series = format!(
            r#"cyclops_unreadable_object{{kind="{kind}",object_namespace="{TENANT}",name="{name}"}}"#
        );
        assert_eq!(metric(operator, &series).await?, Some(1.0), "{series}");
        let message = format!("{kind} {TENANT}/{name} cannot be read");
        assert_eq!(operator.log().matches(&message).count(), 1, "{message}");
        let events = ["get", "events", "--namespace", TENANT, "--field-selector=reason=Unreadable"];
        assert_mentions(&lab.plane.kubectl(&events).await?, &[&message]);
    }
    assert!(!operator.log().contains("f:a"), "an object's body is in the log");
    Ok(())
}

#[tokio::test]
#[ignore = "takes the whole machine for minutes, so `.ci/run` runs it by itself"]
async fn a_hostile_tenant_stops_neither_a_cycle_nor_its_leader_nor_the_next_one() -> Result<()> {
    let groups = [Group::new("ours", 2), Group::new("later", 1), Group::new("theirs", 1)];
    let mut lab = lab(groups).await?;
    let mut web = apps::deployment("web", 2);
    web["spec"]["template"]["spec"]["nodeSelector"] = json!({ cyclops_lab::GROUP_LABEL: "ours" });
    lab.deploy([web, apps::budget("web", 0), apps::application_budget("web", 1)]).await?;
    lab.plane.grant(CONTROLLERS).await?;
    let controllers = format!("--controllers={CONTROLLERS}");
    let flags = [&*controllers, "--allow-http-cidr=127.0.0.1/32", "--healthhook-timeout=3s"];
    let mut first = lab.start_operator(binary(), &flags).await?;
    first.await_log("elected").await?;
    let (second, elected) = (lab.start_operator(binary(), &flags).await?, leader(&lab).await?);

    lab.submit(&Lab::request("bystander", "ours", 1)).await?;
    lab.spare("bystander", TENANT);
    waits(&lab, "bystander", WaitReason::DisruptionBudget, "web").await?;
    let (hook, connections) = (TcpListener::bind("127.0.0.1:0").await?, Connections::default());
    let url = format!("http://{}/", hook.local_addr()?);
    tokio::spawn(listen(hook, connections.clone()));
    let tenant = Tenant::admit(&lab.plane, "theirs-4").await?;
    // The hooks come first, since none is asked for a node that the rest holds anyway.
    tenant.write_many_hooks(&url).await?;
    lab.plane.apply([json!(apps::disruption("hooked", "theirs-4", false))]).await?;
    answered(&lab, "hooked", &["rejected", "no answer"]).await?;
    let (_, most) = *connections.lock().unwrap();
    assert!((1..=32).contains(&most), "{most} calls of the hook at once");

    tenant.write_unreadable_objects().await?;
    tenant.write_lost_claim().await?;
    tenant.write_many_etcd_clusters().await?;
    tenant.write_long_selectors().await?;
    let lost = ["wait", "--namespace", TENANT, "pvc/lost", "--for=jsonpath={.status.phase}=Lost"];
    lab.plane.kubectl(&lost).await?;
    lab.plane.apply([json!(apps::disruption("held", "theirs-4", false))]).await?;
    for request in doomed_requests() {
        lab.submit(&request).await?;
    }
    lab.plane.apply([apps::budget("web", 1)]).await?;
    tenant.write_long_lists().await?;

    succeeds(&lab, "bystander").await?;
    fails(&lab, "patterned", &["regexMatch"]).await?;
    waits(&lab, "misnamed", WaitReason::Cloud, "255").await?;
    answered(&lab, "held", &["pending", "claim tenant/lost has lost its volume"]).await?;
    first.get("/healthz").await?;
    assert_eq!(leader(&lab).await?, elected);
    assert_names_the_unreadable(&lab, &first).await?;
    assert_mentions(&first.log(), &["its namespace has 200 older clusters"]);

    // The next leader meets it all at once, in its first lists.
    assert!(first.stop().await?.success());
    lab.submit(&Lab::request("next", "later", 1)).await?;
    lab.spare("next", TENANT);
    succeeds(&lab, "next").await?;
    assert_names_the_unreadable(&lab, &second).await?;
    assert_eq!(kept_promises(&lab).await.terminated.len(), 3);
    Ok(())
}
