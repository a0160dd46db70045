//! Decodes one object's JSON into its record.
//!
//! The API server stores things that our types cannot hold, such as the year 9999 or fields that
//! nest 150 deep. So a list is never decoded as a whole, and such an object keeps its identity.

use std::{collections::BTreeMap, fmt::Display};

use cyclops_api::kube::core::DynamicObject;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, value::RawValue};

use crate::{json::JsonExt, text};

/// Carries the cause from [`read`] to `Meta::from`. No stored annotation can have a space in its key.
pub(super) const CAUSE: &str = "cannot be read";

/// A decoder's error may quote the value that it met.
const LONGEST_CAUSE: usize = 256;

/// The fields that say which object it is, and what it touches. None of them nests without limit.
const SALVAGED: [(&str, &[&str]); 5] = [
    ("", &["revision"]),
    (
        "metadata",
        &[
            "name",
            "namespace",
            "uid",
            "generation",
            "resourceVersion",
            "creationTimestamp",
            "deletionTimestamp",
            "labels",
            "annotations",
            "finalizers",
            "ownerReferences",
        ],
    ),
    (
        "spec",
        &[
            "claimRef",
            "minReadySeconds",
            "nodeAffinity",
            "nodeGroupName",
            "nodeGroupsList",
            "nodeName",
            "providerID",
            "replicas",
            "selector",
            "source",
            "strategy",
            "unschedulable",
            "volumeName",
        ],
    ),
    ("spec template metadata", &["annotations"]),
    (
        "status",
        &[
            "currentHealthy",
            "currentNode",
            "desiredHealthy",
            "disruptedNodes",
            "disruptionsAllowed",
            "expectedPods",
            "observedGeneration",
            "phase",
            "state",
            "step",
            "waits",
        ],
    ),
];

/// An object that does not decode as a `K` gives a record of its salvaged fields, with
/// [`Meta::unreadable`](super::Meta::unreadable) set. It is an error if not even those decode.
pub fn read<K: DeserializeOwned, R: From<K>>(json: &str) -> serde_json::Result<R> {
    let object = serde_json::from_str(json).or_else(|error| K::deserialize(salvage(json, &error)?));
    object.map(R::from)
}

/// Reads a custom resource, whose `spec` and `status` the record decodes for itself.
pub fn read_custom<R: From<DynamicObject>>(json: &str) -> serde_json::Result<R> {
    read::<Custom, Custom>(json).map(|Custom(object)| object.into())
}

/// `DynamicObject` itself is decoded through a second copy of all its values, by `serde(flatten)`.
#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>")]
struct Custom(DynamicObject);

impl TryFrom<Map<String, Value>> for Custom {
    type Error = serde_json::Error;

    fn try_from(mut fields: Map<String, Value>) -> serde_json::Result<Self> {
        let metadata = serde_json::from_value(fields.remove("metadata").unwrap_or_default())?;
        Ok(Self(DynamicObject { types: None, metadata, data: fields.into() }))
    }
}

fn salvage(json: &str, error: &serde_json::Error) -> serde_json::Result<Value> {
    // A raw value is skipped without recursion, however deep it is.
    type Fields<'a> = BTreeMap<String, &'a RawValue>;
    let (whole, mut object) = (serde_json::from_str::<Fields<'_>>(json)?, Value::Null);
    for (path, names) in SALVAGED {
        let fields = (path.split_whitespace()).try_fold(whole.clone(), |fields, part| {
            serde_json::from_str(fields.get(part)?.get()).ok()
        });
        for name in names {
            let raw = fields.as_ref().and_then(|fields| fields.get(*name));
            let Some(value) = raw.and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok())
            else {
                continue;
            };
            // A grace period can be long enough to end past the last time that we can hold.
            if *name != "deletionTimestamp" || Time::deserialize(&value).is_ok() {
                *path.split_whitespace().fold(&mut object, JsonExt::field).field(name) = value;
            }
        }
    }
    *object.field("metadata").field("annotations").field(CAUSE) = cause(error).into();
    Ok(object)
}

fn cause(error: impl Display) -> String {
    text::clipped_to(&format!("{error}"), LONGEST_CAUSE)
}

/// The `spec` or `status` of a custom resource.
pub(super) fn part<T: DeserializeOwned + Default>(
    object: &DynamicObject,
    field: &str,
) -> Result<T, String> {
    decode(object, field, |_| {})
}

/// Decodes a part of an object, and fails on a field that this version does not know. The API
/// server prunes what our CRDs lack, so such a field comes from a later version's.
pub(super) fn known_part<T: DeserializeOwned + Default>(
    object: &DynamicObject,
    field: &str,
) -> Result<T, String> {
    let (decoded, unknown) = part_and_unknown(object, field)?;
    unknown.map_or(Ok(decoded), Err)
}

/// The part as far as this version knows it, and a complaint about the first field that it does not.
pub(super) fn part_and_unknown<T: DeserializeOwned + Default>(
    object: &DynamicObject,
    field: &str,
) -> Result<(T, Option<String>), String> {
    let mut unknown = None;
    let decoded = decode(object, field, |path| {
        unknown.get_or_insert_with(|| {
            let path = format!("{field}.{path}").replace(".?", "");
            cause(format_args!("{path}: this version does not know the field"))
        });
    })?;
    Ok((decoded, unknown))
}

fn decode<T: DeserializeOwned + Default>(
    object: &DynamicObject,
    field: &str,
    mut ignored: impl FnMut(serde_ignored::Path<'_>),
) -> Result<T, String> {
    let Some(value) = object.data.get(field).filter(|value| !value.is_null()) else {
        return Ok(T::default());
    };
    let deserializer = serde_ignored::Deserializer::new(value, &mut ignored);
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let path = format!("{field}.{}", error.path());
        cause(format_args!("{}: {}", path.trim_end_matches('.'), error.inner()))
    })
}

/// One value of an object whose `spec` or `status` may not decode as a whole.
pub(super) fn value_at<T: DeserializeOwned + Default>(object: &DynamicObject, pointer: &str) -> T {
    object.data.pointer(pointer).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
}

/// The complaint about a stored value that only a later version knows.
pub(super) fn unknown_value(field: &str, value: &str) -> String {
    cause(format_args!("{field}: this version does not know the value {value:?}"))
}

#[cfg(test)]
mod tests {
    use cyclops_api::atlassian::v1::keys;
    use k8s_openapi::api::{apps::v1 as apps, policy::v1::PodDisruptionBudget};
    use serde_json::json;

    use super::*;
    use crate::model::{Deployment, Meta, Pdb};

    /// The record of the object as it is, and of the same with a time that cannot be held.
    fn whole_and_salvaged<K: DeserializeOwned, R: From<K>>(mut object: Value) -> (R, R) {
        let whole = read::<K, R>(&object.to_string()).unwrap();
        object["metadata"]["managedFields"] = json!([{ "time": "9999-12-31T23:59:59Z" }]);
        (whole, read::<K, R>(&object.to_string()).unwrap())
    }

    #[test]
    fn a_budget_that_cannot_be_read_still_covers_and_counts_its_pods() {
        let (whole, salvaged) = whole_and_salvaged::<PodDisruptionBudget, Pdb>(json!({
            "metadata": { "name": "web", "namespace": "shop", "generation": 2 },
            "spec": { "selector": { "matchLabels": { "app": "web" } } },
            "status": {
                "observedGeneration": 2, "disruptionsAllowed": 1,
                "currentHealthy": 4, "desiredHealthy": 3, "expectedPods": 4,
            },
        }));
        assert!(salvaged.meta.unreadable.is_some());
        let meta = Meta { unreadable: None, ..salvaged.meta.clone() };
        assert_eq!(Pdb { meta, ..salvaged }, whole);
    }

    #[test]
    fn a_deployment_that_cannot_be_read_still_gets_its_overlap() {
        let template = json!({ "metadata": { "annotations": { keys::OVERLAP: "true" } } });
        let (whole, salvaged) = whole_and_salvaged::<apps::Deployment, Deployment>(json!({
            "metadata": { "name": "web", "namespace": "shop" },
            "spec": { "replicas": 1, "minReadySeconds": 7, "template": template },
        }));
        assert!(salvaged.meta.unreadable.is_some() && salvaged.wants_overlap);
        let meta = Meta { unreadable: None, ..salvaged.meta.clone() };
        assert_eq!(Deployment { meta, ..salvaged }, whole);
    }
}
