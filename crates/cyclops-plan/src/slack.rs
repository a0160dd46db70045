//! What Slack is told of a request. It follows from what is stored, so nothing is announced that
//! did not happen, and what an outage held up is told afterwards.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::CycleNodeRequestPhase as Phase;
use serde_json::{Value, json};

use crate::{Snapshot, json::JsonExt, model::Request};

/// Slack takes 3,000 characters in a section and 2,000 in a field, and escaping may make one five.
const LONGEST_TEXT: usize = 1800;
const NODES_A_REPLY: usize = 25;

/// What has been told of one request.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    /// Slack's name for the parent message.
    pub timestamp: Option<String>,
    phase: Phase,
    nodes: BTreeSet<String>,
    parent: Value,
}

#[derive(Debug, PartialEq)]
pub struct Post {
    pub method: &'static str,
    /// The call's body, without the channel.
    pub body: Value,
}

impl Thread {
    /// The thread of a request older than this process. All so far is taken to have been posted.
    pub fn resume(snapshot: &Snapshot, request: &Request) -> Self {
        Self {
            timestamp: request.status.thread_timestamp.clone().filter(|it| !it.is_empty()),
            phase: request.status.phase.clone(),
            nodes: started(snapshot, request).map(str::to_owned).collect(),
            parent: Value::Null,
        }
    }

    /// The next thing to tell, and the thread as it is once that has been told.
    pub fn next(
        &self,
        snapshot: &Snapshot,
        request: &Request,
        cluster: Option<&str>,
    ) -> Option<(Post, Self)> {
        let phase = &request.status.phase;
        if *phase == Phase::New {
            return None;
        }
        let parent = parent(request, cluster);
        let Some(timestamp) = &self.timestamp else {
            let post = Post { method: "chat.postMessage", body: parent.clone() };
            return Some((post, Self { parent, ..self.clone() }));
        };
        let reply = |text: String| Post {
            method: "chat.postMessage",
            body: json!({ "thread_ts": timestamp, "text": text, "parse": "none", "unfurl_links": false }),
        };
        let unannounced = started(snapshot, request).filter(|node| !self.nodes.contains(*node));
        let picked: Vec<_> = unannounced.take(NODES_A_REPLY).collect();
        if !picked.is_empty() {
            let nodes = self.nodes.iter().map(String::as_str).chain(picked.clone());
            let nodes = nodes.map(str::to_owned).collect();
            let doing = if request.is_in_place() { "Maintaining" } else { "Replacing" };
            let message = reply(format!("{doing}:\n{}", code(&picked.join("\n"))));
            return Some((message, Self { nodes, ..self.clone() }));
        }
        if *phase != self.phase {
            let text = format!("Entered the *{}* phase", escape(phase.as_str()));
            return Some((reply(text), Self { phase: phase.clone(), ..self.clone() }));
        }
        (parent != self.parent).then(|| {
            let mut body = parent.clone();
            *body.field("ts") = timestamp.as_str().into();
            (Post { method: "chat.update", body }, Self { parent, ..self.clone() })
        })
    }
}

fn started<'a>(
    snapshot: &'a Snapshot,
    request: &Request,
) -> impl Iterator<Item = &'a str> + use<'a> {
    snapshot.cycles_of(request).map(|cycle| cycle.spec.node_name.as_str())
}

fn parent(request: &Request, cluster: Option<&str>) -> Value {
    let status = &request.status;
    let settings = request.settings();
    let limit = settings.map(cyclops_api::atlassian::v1::CycleSettings::drain_limit);
    let cluster = request.cluster_name.as_deref().filter(|it| !it.is_empty()).or(cluster);
    let subject = match (&request.validated, request.groups.len()) {
        (Ok(validated), 0) => ("In place", Some(validated.selector.to_string())),
        (_, 0 | 1) => ("Nodegroup", Some(request.groups.join("\n"))),
        _ => ("Nodegroups", Some(request.groups.join("\n"))),
    };
    let progress = status.num_nodes.map(|total| {
        let done = status.num_nodes_cycled.unwrap_or(0);
        format!("{done}/{total} ({}%)", done.saturating_mul(100).checked_div(total).unwrap_or(100))
    });
    let fields = [
        ("Name", Some(request.meta.name.to_string())),
        ("Progress", progress),
        ("Cluster", cluster.map(str::to_owned)),
        ("Method", settings.map(|it| it.method.to_string())),
        subject,
        ("Concurrency", limit.map(|it| it.map_or("all".to_owned(), |it| it.to_string()))),
    ];
    // `verbatim` keeps Slack from making links and mentions of bare words.
    let markdown = |text: String| json!({ "type": "mrkdwn", "text": text, "verbatim": true });
    let fields = fields.map(|(name, value)| {
        markdown(format!("*{name}:*\n{}", escape(&value.unwrap_or_default())))
    });
    let cause = (status.phase == Phase::Failed && !status.message.is_empty())
        .then(|| json!({ "type": "section", "text": markdown(code(&status.message)) }));
    let blocks: Vec<_> =
        [json!({ "type": "section", "fields": fields })].into_iter().chain(cause).collect();
    let color = match status.phase {
        Phase::Successful => "#1dd32c",
        Phase::Failed => "#e52023",
        _ => "#3a72f4",
    };
    let fallback = format!("Cycling nodes: {}", escape(&request.meta.name));
    json!({ "attachments": [{ "color": color, "fallback": fallback, "blocks": blocks }] })
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            _ if escaped.len() >= LONGEST_TEXT => return escaped + "…",
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            // A backtick has no escape, and would end a code block.
            '`' => escaped.push('ˋ'),
            other => escaped.push(other),
        }
    }
    escaped
}

fn code(text: &str) -> String {
    format!("```{}```", escape(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_can_neither_mention_link_nor_leave_its_block() {
        assert_eq!(
            code("``` <!channel> <https://a|b> &"),
            "```ˋˋˋ &lt;!channel&gt; &lt;https://a|b&gt; &amp;```"
        );
        assert!(escape(&"&".repeat(5000)).chars().count() < 1900);
    }
}
