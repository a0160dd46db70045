//! EKS and CloudFormation, which know a group by its tags.

use axum::{http::StatusCode, response::IntoResponse};
use serde_json::json;

use super::{
    Cloud, Group, Refusal,
    query::Params,
    xml::{tag, text},
};

fn find<'a>(cloud: &'a Cloud, tags: [(&str, &str); 2]) -> Option<&'a Group> {
    let has =
        |group: &Group, (key, value)| group.tags.get::<str>(key).is_some_and(|it| it == value);
    cloud.groups.values().find(|group| tags.into_iter().all(|it| has(group, it)))
}

pub(super) fn describe_stack_resource(
    cloud: &mut Cloud,
    params: &Params,
) -> Result<String, Refusal> {
    cloud.admit("DescribeStackResource")?;
    let (stack, name) = (params.text("StackName"), params.text("LogicalResourceId"));
    let tags = [("aws:cloudformation:stack-id", &*stack), ("aws:cloudformation:logical-id", &name)];
    let missing = || Refusal::new(400, "ValidationError", format!("no stack has {name}"));
    let is_updating = find(cloud, tags).ok_or_else(missing)?.is_updating;
    let status = if is_updating { "UPDATE_IN_PROGRESS" } else { "UPDATE_COMPLETE" };
    Ok(tag("StackResourceDetail", &text("ResourceStatus", status)))
}

/// EKS speaks JSON, and names an error in a header.
pub(super) fn describe_node_group(
    cloud: &mut Cloud,
    (cluster, name): (&str, &str),
) -> impl IntoResponse + use<> {
    let tags = [("eks:cluster-name", cluster), ("eks:nodegroup-name", name)];
    let missing = || Refusal::new(404, "ResourceNotFoundException", "no such node group");
    match cloud.admit("DescribeNodegroup").and_then(|()| find(cloud, tags).ok_or_else(missing)) {
        Ok(group) => {
            let status = if group.is_updating { "UPDATING" } else { "ACTIVE" };
            Ok(json!({ "nodegroup": { "status": status } }).to_string())
        }
        Err(Refusal { status, code, message }) => Err((
            StatusCode::from_u16(status).unwrap_or_default(),
            [("x-amzn-errortype", code)],
            json!({ "message": message }).to_string(),
        )),
    }
}
