//! Moving from the Go Cyclops. Its objects are imitated: `cargo xtask predecessors` meets the real one.

use cyclops_lab::{
    ControlPlane,
    aws::{Actor, Call},
};

use crate::support::*;

#[tokio::test]
async fn with_the_go_rbac_it_names_exactly_what_it_lacks_and_starts_once_that_is_granted()
-> Result<()> {
    let plane = ControlPlane::start().await?;
    for command in [
        "clusterrole go-core --verb=get,list,watch,update,patch,delete --resource=pods,nodes",
        "clusterrole go-evict --verb=create --resource=pods/eviction",
        "clusterrole go-events --verb=create,patch --resource=events",
        "clusterrole go-apps --verb=get,list,watch \
         --resource=daemonsets,deployments,controllerrevisions",
        "clusterrole go-own --verb=* --resource=*.atlassian.com",
        "role go-create --verb=create --resource=configmaps",
        "role go-lock --verb=get,list,watch,update --resource=configmaps \
         --resource-name=cyclops-lock",
    ] {
        let words: Vec<_> = command.split(' ').collect();
        plane.kubectl(&[&["create", "--namespace", NAMESPACE], &words[..]].concat()).await?;
        let (binding, role) =
            (format!("{}binding", words[0]), format!("--{}={}", words[0], words[1]));
        plane
            .kubectl(&[
                "create",
                "--namespace",
                NAMESPACE,
                &binding,
                words[1],
                &role,
                "--serviceaccount=kube-system:cyclops",
            ])
            .await?;
    }
    plane.apply([own_pod("cyclops", "none")]).await?;

    let mut operator = Operator::spawn(
        binary(),
        &plane,
        "http://127.0.0.1:1",
        &["--controllers=cycle,observer", "POD_NAME=cyclops"],
    )?;
    let lacking = "it lacks these permissions: delete persistentvolumeclaims, list persistentvolumeclaims, \
         watch persistentvolumeclaims, list persistentvolumes, watch persistentvolumes, list \
         replicasets.apps, watch replicasets.apps, list statefulsets.apps, watch \
         statefulsets.apps, list applicationdisruptionbudgets.CRITEO, watch \
         applicationdisruptionbudgets.CRITEO, list nodedisruptionbudgets.CRITEO, watch \
         nodedisruptionbudgets.CRITEO, create nodedisruptions.CRITEO, delete \
         nodedisruptions.CRITEO, get nodedisruptions.CRITEO, list nodedisruptions.CRITEO, patch \
         nodedisruptions.CRITEO, watch nodedisruptions.CRITEO, list poddisruptionbudgets.policy, \
         watch poddisruptionbudgets.policy, list volumeattachments.storage.k8s.io, watch \
         volumeattachments.storage.k8s.io, create leases.coordination.k8s.io in kube-system, get \
         leases.coordination.k8s.io named cyclops in kube-system, update \
         leases.coordination.k8s.io named cyclops in kube-system, get leases.coordination.k8s.io \
         named cyclops-observer in kube-system, update leases.coordination.k8s.io named \
         cyclops-observer in kube-system\"";
    operator.await_log("it lacks").await?;
    assert_mentions(&operator.log(), &[&lacking.replace("CRITEO", "nodedisruption.criteo.com")]);
    assert!(operator.get("/readyz").await.is_err());

    plane.grant("cycle,observer").await?;
    operator.await_log("holding cyclops-lock").await
}

#[tokio::test]
async fn a_request_that_was_left_in_mid_batch_is_finished_and_no_mark_stays() -> Result<()> {
    let mut lab = lab([Group::new("workers", 4)]).await?;
    lab.deploy([apps::deployment("web", 4), apps::budget("web", 1)]).await?;
    let old: Vec<_> = lab.cloud().instances.values().cloned().collect();
    let listed = |index: usize| json!({ "name": old[index].node_name(), "providerId": old[index].provider_id(), "nodeGroupName": "workers" });
    let kubectl = async |command: &str, patch: Value| {
        let patch = format!("--patch={patch}");
        lab.plane
            .kubectl(
                &[
                    &["patch", "--namespace", NAMESPACE, "--type=merge", &patch],
                    &command.split(' ').collect::<Vec<_>>()[..],
                ]
                .concat(),
            )
            .await
    };
    lab.submit(&Lab::request("go", "workers", 3)).await?;
    let status = json!({ "phase": "CordoningNode", "message": "", "nodesToTerminate": ([0, 1, 2, 3].map(listed)), "currentNodes": [listed(2)], "activeChildren": 2 });
    kubectl("cnr/go --subresource=status", json!({ "status": status })).await?;

    // Creation times have whole seconds, and real replacements take longer than one.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let instances = old[..3].iter().map(|instance| instance.id.clone()).collect();
    lab.cloud()
        .apply(&Call::Detach { group: "workers".into(), instances, decrement: false }, Actor::Other)
        .unwrap();
    eventually("the replacements", async || Ok((lab.nodes().await?.len() == 7).then_some(())))
        .await?;
    let shield = json!({ "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", "cyclops.atlassian.com/annotation-managed": "true" });
    kubectl("node workers-5 workers-6 workers-7", json!({ "metadata": { "annotations": shield } }))
        .await?;
    let held = json!({ "finalizers": ["cyclops.atlassian.com/finalizer"], "annotations": { "cyclops.atlassian.com/nodegroup": "workers" } });
    kubectl(
        "node workers-2 workers-3",
        json!({ "metadata": held, "spec": { "unschedulable": true } }),
    )
    .await?;
    kubectl(
        "node workers-2",
        json!({ "metadata": { "labels": { "cyclops.atlassian.com/terminate": "go" } } }),
    )
    .await?;
    lab.plane.kubectl(&["drain", "workers-1"]).await?;
    lab.plane.kubectl(&["delete", "node", "workers-1"]).await?;
    let owner = kube::Resource::controller_owner_ref(&lab.requests().get("go").await?, &());
    for (index, phase) in [(0, "TerminatingNode"), (1, "DrainingPods")] {
        let name = format!("go-{}", old[index].node_name());
        let metadata = json!({ "name": name, "namespace": NAMESPACE, "labels": { "name": "go" }, "ownerReferences": [owner] });
        let spec = json!({ "nodeName": old[index].node_name(), "cycleSettings": { "method": "Drain", "concurrency": 3 } });
        lab.plane.apply([json!({ "apiVersion": "atlassian.com/v1", "kind": "CycleNodeStatus", "metadata": metadata, "spec": spec })]).await?;
        let mut node = listed(index);
        node["nodeGroupName"] = "".into();
        kubectl(
            &format!("cns/{name} --subresource=status"),
            json!({ "status": { "phase": phase, "message": "", "currentNode": node } }),
        )
        .await?;
    }

    // What was done in the Go manager's name is not ours to answer for.
    let breaches = lab.verdict().await.breaches;
    let operator = operator(&lab, &[]).await?;
    assert_eq!(succeeds(&lab, "go").await?.num_nodes_cycled, Some(4));
    let verdict = lab.verdict().await;
    assert_eq!(
        (verdict.breaches, verdict.terminated.len(), lab.cloud().instances.len()),
        (breaches, 4, 8)
    );
    assert!(!format!("{:?}", lab.nodes().await?).contains("scale-down-disabled\": \"true"));
    assert_eq!(
        metric(&operator, "cyclops_node_cleanup_annotations_removed_total ").await?,
        Some(3.0)
    );
    Ok(())
}
