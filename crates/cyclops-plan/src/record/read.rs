//! From one object's JSON to its record.
//!
//! The API server stores things that our types cannot hold, such as the year 9999 or fields that
//! nest 150 deep. So a list is never decoded as a whole, and such an object keeps its identity.

use std::{collections::BTreeMap, fmt::Display};

use cyclops_api::kube::core::DynamicObject;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, value::RawValue};

use crate::text;

/// Carries the cause from [`read`] to `Meta::from`. No stored annotation can have a space in its key.
pub(super) const CAUSE: &str = "cannot be read";

/// A decoder's error may quote the value that it met.
const LONGEST_CAUSE: usize = 256;

/// The fields that say which object it is, and what it touches. None of them nests without limit.
const SALVAGED: [(&str, &[&str]); 3] = [
    (
        "metadata",
        &[
            "name",
            "namespace",
            "uid",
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
            "nodeAffinity",
            "nodeGroupName",
            "nodeGroupsList",
            "nodeName",
            "providerID",
            "replicas",
            "source",
            "unschedulable",
            "volumeName",
        ],
    ),
    ("status", &["currentNode", "disruptedNodes", "phase", "state", "step", "waits"]),
];

/// An object that does not decode as a `K` gives a record of its salvaged fields, with
/// [`Meta::unreadable`](super::Meta::unreadable) set. It is an error if not even those decode.
pub fn read<K: DeserializeOwned, R: From<K>>(json: &str) -> serde_json::Result<R> {
    let object = serde_json::from_str(json).or_else(|error| K::deserialize(salvage(json, &error)?));
    object.map(R::from)
}

fn salvage(json: &str, error: &serde_json::Error) -> serde_json::Result<Value> {
    // A raw value is skipped without recursion, however deep it is.
    type Fields<'a> = BTreeMap<String, &'a RawValue>;
    let keep = |fields: &Fields<'_>, names: &[&str]| -> Map<_, _> {
        let value = |name: &str| serde_json::from_str::<Value>(fields.get(name)?.get()).ok();
        names.iter().filter_map(|name| Some(((*name).to_owned(), value(name)?))).collect()
    };
    let whole: Fields<'_> = serde_json::from_str(json)?;
    let mut object = keep(&whole, &["revision"]);
    for (part, names) in SALVAGED {
        let fields = whole.get(part).and_then(|raw| serde_json::from_str(raw.get()).ok());
        let mut kept = keep(&fields.unwrap_or_default(), names);
        if part == "metadata" {
            // A grace period can be long enough to end past the last time that we can hold.
            kept.retain(|name, it| name != "deletionTimestamp" || Time::deserialize(&*it).is_ok());
            let annotations = kept.entry("annotations").or_insert(Map::new().into());
            if let Some(annotations) = annotations.as_object_mut() {
                annotations.insert(CAUSE.to_owned(), cause(error).into());
            }
        }
        object.insert(part.to_owned(), kept.into());
    }
    Ok(object.into())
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

/// The same, but a field that this version does not know is an error. The API server prunes what
/// our definitions lack, so such a field comes from a later version's.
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
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut ignored)).map_err(
        |error| {
            let path = format!("{field}.{}", error.path());
            cause(format_args!("{}: {}", path.trim_end_matches('.'), error.inner()))
        },
    )
}

/// One value of an object whose `spec` or `status` may not decode as a whole.
pub(super) fn value_at<T: DeserializeOwned + Default>(object: &DynamicObject, pointer: &str) -> T {
    object.data.pointer(pointer).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
}

/// The complaint about a stored value that only a later version knows.
pub(super) fn unknown_value(field: &str, value: &str) -> String {
    cause(format_args!("{field}: this version does not know the value {value:?}"))
}
