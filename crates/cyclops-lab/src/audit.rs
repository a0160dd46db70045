//! The operator's calls, as the API server's audit log has them.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use cyclops_plan::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Result, credentials::OPERATOR};

#[derive(Clone, Debug)]
pub struct ApiCall {
    /// When the API server received the call.
    pub at: Timestamp,
    pub verb: String,
    /// The resource with its subresource, as in `pods/eviction`.
    pub resource: String,
    pub name: String,
    pub succeeded: bool,
    /// For a write: the size of the whole object that it left, as JSON.
    pub bytes: usize,
}

impl ApiCall {
    /// Events and Leases are no part of the work.
    pub fn is_work(&self) -> bool {
        !matches!(self.resource.as_str(), "events" | "leases")
    }
}

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            { "users": [OPERATOR], "verbs": ["create", "update", "patch"], "level": "RequestResponse" },
            { "users": [OPERATOR], "verbs": ["watch"], "level": "Metadata", "omitStages": ["ResponseComplete"] },
            { "users": [OPERATOR], "level": "Metadata" },
        ],
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    request_received_timestamp: MicroTime,
    verb: String,
    #[serde(default)]
    object_ref: Object,
    response_status: Status,
    response_object: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    resource: String,
    subresource: Option<String>,
    name: String,
}

#[derive(Deserialize)]
struct Status {
    code: u16,
}

pub(crate) fn read(log: &Path) -> Result<Vec<ApiCall>> {
    let mut calls = Vec::new();
    for line in BufReader::new(File::open(log)?).lines() {
        let entry: Entry = match serde_json::from_str(&line?) {
            // The API server is still writing this line.
            Err(error) if error.is_eof() => break,
            entry => entry?,
        };
        let Object { resource, subresource, name } = entry.object_ref;
        calls.push(ApiCall {
            at: entry.request_received_timestamp.0,
            verb: entry.verb,
            resource: subresource.map_or(resource.clone(), |part| format!("{resource}/{part}")),
            name,
            succeeded: entry.response_status.code < 300,
            bytes: entry.response_object.map_or(0, |object| object.to_string().len()),
        });
    }
    Ok(calls)
}
