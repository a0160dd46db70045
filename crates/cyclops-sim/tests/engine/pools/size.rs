use super::*;

#[test]
fn the_size_follows_the_quantity_unless_it_is_left_to_others() {
    let sized = |fields| json!({ "machinePools": [pool(fields)] });
    let mut world = steady([named("w", 3).with_limits(2, 6)], &sized(json!({ "quantity": 5 })));
    settles(&mut world);
    assert_eq!(world.members().len(), 5);
    for fields in
        [json!({}), json!({ "quantity": 2, "autoscalingMinSize": 1, "autoscalingMaxSize": 9 })]
    {
        declare(&mut world, &sized(fields));
        stays(&mut world, "AsDeclared");
    }

    world.annotate("w-4", "cluster.x-k8s.io/delete-machine", "");
    declare(
        &mut world,
        &sized(json!({ "quantity": 3, "paused": true, "drainBeforeDelete": false })),
    );
    settles(&mut world);
    assert_eq!(world.terminated(), ["w-4", "w-2"]);
    assert!(!world.verdict().warnings.contains("TerminatedUndrained"));

    for (quantity, cause, size) in [(0, "minimum size of 2", 2), (9, "maximum size of 6", 6)] {
        declare(&mut world, &sized(json!({ "quantity": quantity })));
        world.run_for(10 * MINUTE);
        stays(&mut world, cause);
        assert_eq!(world.members().len(), size);
    }
}

#[test]
fn launches_that_fail_are_called_off_without_a_termination() {
    let mut world = steady([Group { can_launch: true, ..named("w", 3) }], &json!({}));
    world.cloud.edit_group("w", |group| group.can_launch = false);
    for (quantity, cause) in [(20, "cannot launch"), (3, "AsDeclared")] {
        declare(&mut world, &json!({ "machinePools": [pool(json!({ "quantity": quantity }))] }));
        stays(&mut world, cause);
    }
    assert_eq!((world.cloud.groups["w"].size, world.members().len()), (3, 3));
}

#[test]
fn a_shrink_is_called_off_when_the_quantity_is_put_right() {
    let sized = |quantity| json!({ "machinePools": [pool(json!({ "quantity": quantity }))] });
    let mut world = steady([named("w", 3)], &sized(3));
    world.deploy([App::deployment("stubborn", 1).on("w-1").with_budget(0)]);
    declare(&mut world, &sized(2));
    world.run_for(2 * MINUTE);
    assert!(report(&world).contains("can never spare"), "{}", report(&world));
    declare(&mut world, &sized(3));
    settles(&mut world);
    assert!(world.terminated().is_empty() && world.cluster.nodes["w-1"].takes_pods());
}

#[test]
fn a_group_that_evens_out_its_zones_shrinks_in_the_fullest_past_a_cordoned_node_elsewhere() {
    let sized = |quantity| json!({ "machinePools": [pool(json!({ "quantity": quantity }))] });
    let mut world = steady([Group { suspended: [].into(), ..named("w", 4) }], &sized(4));
    world
        .cluster
        .edit_node("w-2", |node| node.spec.get_or_insert_default().unschedulable = Some(true));
    declare(&mut world, &sized(3));
    world.run_for(10 * MINUTE);
    assert_eq!(world.terminated(), ["w-1"], "{}", report(&world));
}
