use cyclops_plan::{json::JsonExt, model::Meta};
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    client::{COMPONENT, in_time},
    status_patch::of_status,
};

pub(crate) fn ours() -> PatchParams {
    PatchParams { field_manager: Some(COMPONENT.into()), ..PatchParams::default() }
}

/// Makes the patch fail if the object has changed since it was read.
pub(crate) fn at_version(object: &Meta, mut patch: Value) -> Patch<Value> {
    *patch.field("metadata").field("resourceVersion") = object.version.to_string().into();
    Patch::Merge(patch)
}

/// Returns false if the object has changed since it was read.
pub(crate) async fn store_status<T: Serialize + Default + PartialEq>(
    api: &Api<DynamicObject>,
    object: &Meta,
    from: &T,
    to: &T,
) -> kube::Result<bool> {
    if from == to {
        return Ok(true);
    }
    match patch_status(api, object, from, to).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Fails if the object has changed since it was read.
pub(crate) async fn patch_status<T: Serialize + Default + PartialEq>(
    api: &Api<DynamicObject>,
    object: &Meta,
    from: &T,
    to: &T,
) -> kube::Result<DynamicObject> {
    let status = of_status(from, to).map_err(kube::Error::SerdeError)?;
    let patch = at_version(object, json!({ "status": status }));
    in_time(api.patch_status(&object.name, &ours(), &patch)).await
}
