//! Events are written from a queue of their own, so that they can neither delay nor fail a task.

use cyclops_api::atlassian::v1::{CycleNodeRequest, CycleNodeStatus};
use cyclops_plan::{
    Timestamp,
    task::{Event, Kind, Severity},
};
use k8s_openapi::{
    Resource,
    api::core::v1::{self as core, EventSource, Node, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::{sync::mpsc, time};

use crate::client::{CALL_DEADLINE, COMPONENT};

const QUEUE: usize = 4096;

pub(super) struct Events {
    namespace: String,
    queue: mpsc::Sender<core::Event>,
}

impl Events {
    pub(super) fn start(client: &Client, namespace: &str) -> Self {
        let api = Api::<core::Event>::namespaced(client.clone(), namespace);
        let (queue, mut queued) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            while let Some(event) = queued.recv().await {
                let written =
                    time::timeout(CALL_DEADLINE, api.create(&PostParams::default(), &event)).await;
                if !matches!(written, Ok(Ok(_))) {
                    tracing::warn!(reason = event.reason, result = ?written, "could not write an Event");
                }
            }
        });
        Self { namespace: namespace.to_owned(), queue }
    }

    pub(super) fn publish(&self, event: &Event) {
        if self.queue.try_send(log_and_render(event, &self.namespace)).is_err() {
            tracing::warn!(
                event.reason,
                "dropped an Event, because too many are waiting to be written"
            );
        }
    }
}

pub(super) fn log_and_render(event: &Event, namespace: &str) -> core::Event {
    let Event { kind, object, severity, reason, message } = event;
    match severity {
        Severity::Normal => tracing::info!(object = &*object.name, reason, "{message}"),
        Severity::Warning => tracing::warn!(object = &*object.name, reason, "{message}"),
    }
    let (api_version, kind) = match kind {
        Kind::Request => (CycleNodeRequest::API_VERSION, CycleNodeRequest::KIND),
        Kind::Cycle => (CycleNodeStatus::API_VERSION, CycleNodeStatus::KIND),
        Kind::Node => (Node::API_VERSION, Node::KIND),
    };
    let now = Some(Time(Timestamp::now()));
    core::Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", object.name)),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: Some(namespace.to_owned()),
            name: Some(object.name.to_string()),
            uid: Some(object.uid.to_string()),
            ..ObjectReference::default()
        },
        type_: Some(if *severity == Severity::Warning { "Warning" } else { "Normal" }.into()),
        reason: Some((*reason).into()),
        message: Some(message.clone()),
        source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..core::Event::default()
    }
}
