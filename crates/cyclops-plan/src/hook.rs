//! A call to the hook of an ApplicationDisruptionBudget, and what its answer means.

use std::fmt::Write;

use crate::{Timestamp, model::Name, text};

/// The bytes of a refusal that are read, and shown as its reason.
pub const LONGEST_REASON: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookKind {
    /// The one hook of v1.
    Health,
    Prepare,
    Ready,
    Terminate,
}

impl HookKind {
    /// What a v2 hook adds to the base path.
    pub fn suffix(self) -> Option<&'static str> {
        match self {
            Self::Health => None,
            Self::Prepare => Some("prepare"),
            Self::Ready => Some("ready"),
            Self::Terminate => Some("terminate"),
        }
    }
}

/// A POST.
#[derive(Clone, Debug)]
pub struct HookCall {
    pub kind: HookKind,
    pub budget: Name,
    /// The URL as the budget states it.
    pub url: String,
    pub ca_bundle: Option<String>,
    pub body: serde_json::Value,
    pub asked: Timestamp,
}

impl HookCall {
    pub fn accepts(&self, code: u16) -> bool {
        code == 200 || (self.kind == HookKind::Health && (200..300).contains(&code))
    }

    /// Why the hook refuses, in the words of Criteo's controller, where it has any.
    pub fn refusal(&self, code: u16, retry_after: Option<u64>, body: &str) -> String {
        let message = if self.kind == HookKind::Health {
            format!("http server responded with non 2XX status code: {}", body.trim())
        } else if code == 425 {
            format!("retry later, in {} seconds", retry_after.unwrap_or(0))
        } else {
            let body = serde_json::from_str(body).unwrap_or_else(|_| body.trim().to_owned());
            let mut message = format!("the answer has the status {code}");
            if !body.is_empty() {
                write!(message, ": {body}").ok();
            }
            message
        };
        text::one_line(&message)
    }
}
