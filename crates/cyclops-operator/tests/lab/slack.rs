//! Notifications, against an imitation of Slack.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    http::{HeaderMap, Uri},
};
use cyclops_api::atlassian::v1::WaitReason;
use cyclops_lab::maintenance::{self, FLAGS};
use tokio::net::TcpListener;

use crate::support::*;

const TOKEN: &str = "a-made-up-token";

#[derive(Default)]
struct Slack {
    /// Each with its method in `method`, and the timestamp that it was given in `given`.
    messages: Mutex<Vec<Value>>,
    hangs: AtomicBool,
}

impl Slack {
    async fn serve(self: Arc<Self>) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let variable = format!("SLACK_API_URL=http://{}/api", listener.local_addr()?);
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            if self.hangs.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
            assert_eq!(headers["authorization"], format!("Bearer {TOKEN}"));
            let mut messages = self.messages.lock().unwrap();
            let mut message: Value = serde_json::from_str(&body).unwrap_or_default();
            let timestamp = format!("{}.000", messages.len());
            (message["method"], message["given"]) =
                (uri.to_string().into(), timestamp.clone().into());
            messages.push(message);
            json!({ "ok": true, "ts": timestamp }).to_string()
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Ok(variable)
    }

    fn all(&self, parts: &[&str]) -> Vec<Value> {
        let has_all =
            |message: &&Value| parts.iter().all(|part| message.to_string().contains(part));
        self.messages.lock().unwrap().iter().filter(has_all).cloned().collect()
    }

    async fn hears(&self, parts: &[&str]) -> Result<Value> {
        eventually(&format!("Slack to hear {parts:?}"), async || Ok(self.all(parts).pop())).await
    }
}

async fn start(lab: &Lab, url: &str, flag: &str) -> Result<Operator> {
    let file = lab.plane.folder().join("slack-token");
    std::fs::write(&file, format!("\u{feff}{TOKEN}\r\n"))?;
    let token = format!("SLACK_BOT_USER_OAUTH_ACCESS_TOKEN_FILE={}", file.display());
    operator(
        lab,
        &[
            "--messaging-provider=slack",
            "--debug",
            url,
            &token,
            "SLACK_CHANNEL_ID=C1",
            "CLUSTER_NAME=lab",
            flag,
        ],
    )
    .await
}

#[tokio::test]
async fn a_request_has_one_thread_across_a_restart_and_users_text_stays_text() -> Result<()> {
    let (lab, slack) = (lab([Group::new("workers", 1)]).await?, Arc::new(Slack::default()));
    let url = slack.clone().serve().await?;
    let first = start(&lab, &url, "--cnr-scale-up-wait=1h").await?;
    slack.hears(&["conversations.info?channel=C1"]).await?;
    lab.submit(&Lab::request("kernel", "workers", 1)).await?;
    waits(&lab, "kernel", WaitReason::Replacement, "1h").await?;
    let thread = slack
        .hears(&["chat.postMessage", "kernel", "#3a72f4", "Cluster:*\\nlab", "C1"])
        .await?["given"]
        .clone();
    assert_eq!(slack.hears(&["```workers-1```"]).await?["thread_ts"], thread);
    lab.await_request("kernel", "to name its thread", |it| {
        json!(it.status)["threadTimestamp"] == thread
    })
    .await?;
    assert!(!first.log().contains(TOKEN));
    drop(first);

    let _second = start(&lab, &url, "--cnr-scale-up-wait=0s").await?;
    assert_eq!(slack.hears(&["chat.update", "#1dd32c", "1/1 (100%)"]).await?["ts"], thread);
    assert_eq!(slack.hears(&["*Successful*"]).await?["thread_ts"], thread);
    assert_eq!(
        [&["chat.postMessage", "attachments"][..], &["workers-1"]]
            .map(|parts| slack.all(parts).len()),
        [1, 1]
    );

    let mut hostile = Lab::request("hostile", "workers", 1).with_cluster_name("<!channel>");
    hostile.spec.cycle_settings.labels_to_remove = vec!["```<@U1>".into()];
    lab.submit(&hostile).await?;
    slack.hears(&["#e52023", "&lt;!channel&gt;", "&lt;@U1&gt;"]).await?;
    assert_eq!(slack.all(&["<"]), [Value::Null; 0]);
    Ok(())
}

#[tokio::test]
async fn an_outage_delays_nothing_and_the_outcome_is_told_afterwards() -> Result<()> {
    let (lab, slack) = (lab([Group::new("workers", 1)]).await?, Arc::new(Slack::default()));
    slack.hangs.store(true, Ordering::Relaxed);
    let _operator = start(&lab, &slack.clone().serve().await?, "--cnr-scale-up-wait=0s").await?;
    lab.submit(&Lab::request("kernel", "workers", 1)).await?;
    succeeds(&lab, "kernel").await?;
    assert_eq!(slack.all(&[]).len(), 0);

    slack.hangs.store(false, Ordering::Relaxed);
    slack.hears(&["*Successful*"]).await.map(drop)
}

#[tokio::test]
async fn a_request_in_place_is_told_by_its_selector_and_its_nodes() -> Result<()> {
    let (lab, slack) = (lab([Group::new("metal", 1)]).await?, Arc::new(Slack::default()));
    lab.allow_maintenance().await?;
    let _operator = start(&lab, &slack.clone().serve().await?, FLAGS[1]).await?;
    lab.submit(&maintenance::request("kernel", "metal", 1)).await?;
    slack.hears(&["chat.postMessage", "In place", "node-group=metal"]).await?;
    slack.hears(&["Maintaining:", "```metal-1```"]).await?;
    slack.hears(&["chat.update", "1/1 (100%)"]).await?;
    slack.hears(&["*Successful*"]).await.map(drop)
}
