//! Standard output has only what was asked for. All else goes to standard error.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use clap::ValueEnum;
use cyclops_api::{GoDuration, atlassian::v1::CycleNodeRequest};
use cyclops_plan::text::is_layout;

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    Failure,
    /// A request has not ended.
    Running,
}

impl Exit {
    pub(crate) fn of(succeeded: bool) -> Self {
        if succeeded { Self::Success } else { Self::Failure }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
    Name,
}

impl Format {
    pub(crate) fn print(
        self,
        request: &CycleNodeRequest,
        name: &str,
        is_first: bool,
    ) -> Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(request)?,
            Self::Yaml => format!(
                "{}{}",
                if is_first { "" } else { "---\n" },
                serde_saphyr::to_string(request)?
            ),
            Self::Name => format!("cyclenoderequest.atlassian.com/{name}"),
        };
        say(text)
    }
}

/// Unlike `println!`, it does not panic when nobody is listening.
pub(crate) fn say(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(text.to_string().trim_end()))?)
}

pub(crate) fn tell(line: impl Display) {
    writeln!(io::stderr(), "{}", printable(&line.to_string())).ok();
}

/// A hook's or a webhook's words must not be able to drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|it: char| is_layout(it) && !matches!(it, '\n' | '\t'), " ")
}

/// A duration in whole seconds, or in tenths while it is short.
pub(crate) fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f32()),
        seconds => GoDuration::from(Duration::from_secs(seconds)).to_string(),
    }
}
