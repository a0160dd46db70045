use cyclops_plan::model::Pod;

use super::*;

#[test]
fn only_what_a_pool_has_set_is_removed_and_no_taint_evicts() {
    let mut world = steady([named("w", 2)], &json!({}));
    let (taint, idle) = (json!({ "key": "gpu", "effect": "NoExecute" }), "w-2");
    let pods: Vec<_> = world.cluster.pods_on(idle).map(|pod| pod.meta.uid.text()).collect();
    for uid in pods {
        world.cluster.edit(&uid, |pod: &mut Pod| {
            let spec = json!({ "tolerations": [{ "key": "gpu", "operator": "Exists" }] });
            pod.constraints = App::deployment("any", 1).asking(1, spec).template.constraints;
        });
    }
    declare(
        &mut world,
        &json!({ "machinePools": [pool(json!({ "labels": { "team": "a", "image": "1" }, "taints": [taint] }))] }),
    );
    stays(&mut world, "gpu:NoExecute would evict pods, and is kept off w-1");
    let taints =
        |world: &World| ["w-1", idle].map(|name| json!(world.cluster.nodes[name].stored_taints));
    assert_eq!(taints(&world), [json!([]), json!([taint])]);
    assert_eq!(world.cluster.nodes[idle].labels.get("team"), Some("a"));

    declare(&mut world, &json!({ "machinePools": [pool(json!({}))] }));
    settles(&mut world);
    let labels = &world.cluster.nodes[idle].labels;
    assert_eq!(
        (labels.get("team"), labels.get("image"), taints(&world)),
        (None, Some("1"), [json!([]), json!([])])
    );
}

#[test]
fn the_status_names_a_wrong_system_a_long_host_name_and_a_pool_that_does_not_drain() {
    let mut world = steady([named("w", 3)], &json!({}));
    for (name, host, system) in [
        ("w-1", "eleven-char.ec2.internal", "linux"),
        ("w-2", "ten-chars0.ec2.internal", "windows"),
    ] {
        let labels = json!({ "kubernetes.io/hostname": host, "kubernetes.io/os": system });
        world.meddle_with(name, &json!({ "metadata": { "labels": labels } }));
    }
    let fields =
        json!({ "hostnameLengthLimit": 10, "displayName": "Batch", "drainBeforeDelete": false });
    declare(&mut world, &json!({ "machinePools": [pool(fields)] }));
    for part in [
        r#""hostnameLengthLimit is 10, too short for w-1; machineOS is linux, unlike w-2""#,
        r#""displayName":"Batch""#,
        "terminate nodes with their pods: p",
    ] {
        stays(&mut world, part);
    }
}
