//! The reads that it takes to compare groups with their members: a few for each template, however
//! many members there are. A read that fails costs only the comparison that needed it.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::AutoScalingGroup;

use super::{
    client::Client,
    ec2,
    group::{read_member, tags_of},
    launch::{Launch, Launches, Source},
    rolls,
};
use crate::{Drift, Error, ErrorKind, MemberState};

const PARAMETER: &str = "resolve:ssm:";

pub(super) async fn read(client: &Client, names: &[String], groups: &[AutoScalingGroup]) -> Drift {
    let (mut drift, mut resolved) = (Drift::default(), BTreeMap::new());
    for name in names {
        let Some(group) = groups.iter().find(|group| group.auto_scaling_group_name() == Some(name))
        else {
            drift.doubts.push(format!("the cloud has no group named {name:?}"));
            continue;
        };
        let (mut launches, mut has_images) = (Launches::of(group), false);
        for launch in launches.each_mut() {
            if !resolved.contains_key(&launch.source) {
                let mut found = Launch { source: launch.source.clone(), image: None };
                if let Err(error) = resolve(client, &mut found).await {
                    drift.doubts.push(format!("{}: {error}", launch.source));
                }
                resolved.insert(launch.source.clone(), found);
            }
            let Launch { source, image } = resolved.get(&launch.source).unwrap_or(launch).clone();
            let image = launch.image.take().or(image).filter(|image| !image.starts_with(PARAMETER));
            has_images |= image.is_some();
            *launch = Launch { source, image };
        }

        let ids = group.instances().iter().filter_map(|instance| instance.instance_id());
        let described =
            ec2::describe(client, &ids.filter(|_| has_images).collect::<Vec<_>>()).await;
        let described =
            described.map_err(|error| drift.doubts.push(error.to_string())).unwrap_or_default();
        let outdated = group.instances().iter().filter_map(|instance| {
            let member = read_member(instance).filter(|it| it.state == MemberState::InService)?;
            let image =
                described.get(instance.instance_id()?).and_then(|it| it.image_id.as_deref());
            Some((member.provider_id, launches.compare(instance, image)?))
        });
        let outdated: Vec<_> = outdated.collect();
        if outdated.is_empty() {
            continue;
        }
        // An instance refresh gives the group its new template only at the end. Until then it is the
        // new instances that differ.
        match rolls::find(client, name, &tags_of(group)).await {
            Ok(Some(roll)) => drift.doubts.push(format!("group {name} is being rolled: {roll}")),
            Err(error) if error.kind() == ErrorKind::Throttled => {
                drift.doubts.push(error.to_string());
            }
            Ok(None) | Err(_) => drift.outdated.extend(outdated),
        }
    }
    drift
}

/// Replaces an alias by its number, and finds the image if it is behind a parameter.
async fn resolve(client: &Client, launch: &mut Launch) -> Result<(), Error> {
    let Source::Template { id, version } = &mut launch.source else { return Ok(()) };
    let found = ec2::template_version(client, id, version, false).await?;
    *version = found.version_number.to_string();
    if found.launch_template_data.image_id.is_some_and(|image| image.starts_with(PARAMETER)) {
        launch.image =
            ec2::template_version(client, id, version, true).await?.launch_template_data.image_id;
    }
    Ok(())
}
