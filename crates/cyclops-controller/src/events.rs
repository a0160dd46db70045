//! Events are written from a queue of their own, so that they can neither delay nor fail a task.

use cyclops_plan::{
    Timestamp,
    task::{Notice, Severity},
};
use k8s_openapi::{
    api::core::v1::{self as core, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::{sync::mpsc, time};

use crate::client::{CALL_DEADLINE, COMPONENT};

const QUEUE: usize = 4096;

#[derive(Clone)]
pub(crate) struct Events {
    queue: mpsc::Sender<core::Event>,
}

impl Events {
    pub(crate) fn start(client: &Client) -> Self {
        let client = client.clone();
        let (queue, mut queued) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            while let Some(event) = queued.recv().await {
                let written = time::timeout(CALL_DEADLINE, create(&client, &event)).await;
                if !matches!(written, Ok(Ok(()))) {
                    tracing::warn!(reason = event.reason, result = ?written, "could not write an Event");
                }
            }
        });
        Self { queue }
    }

    pub(crate) fn publish(&self, object: ObjectReference, notice: &Notice) {
        if self.queue.try_send(log_and_render(object, notice)).is_err() {
            tracing::warn!(
                notice.reason,
                "dropped an Event, because too many are waiting to be written"
            );
        }
    }
}

pub(crate) async fn create(client: &Client, event: &core::Event) -> kube::Result<()> {
    // Kubernetes keeps the Events of cluster-scoped objects in `default`.
    let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
    Api::namespaced(client.clone(), namespace).create(&PostParams::default(), event).await.map(drop)
}

pub(crate) fn log_and_render(object: ObjectReference, notice: &Notice) -> core::Event {
    let (Notice { severity, reason, message }, name) =
        (notice, object.name.as_deref().unwrap_or_default());
    match severity {
        Severity::Normal => tracing::info!(object = name, reason, "{message}"),
        Severity::Warning => tracing::warn!(object = name, reason, "{message}"),
    }
    let now = Some(Time(Timestamp::now()));
    core::Event {
        metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..ObjectMeta::default() },
        involved_object: object,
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
