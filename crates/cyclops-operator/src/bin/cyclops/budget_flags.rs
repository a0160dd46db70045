//! The flags about disruption budgets. Where Criteo's controller has one, ours has its name.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use cyclops_controller::{BudgetPolicy, BudgetSettings};
use cyclops_operator::values::{items, parse_address, parse_limit};

#[derive(Debug, Args)]
#[command(next_help_heading = "Disruption budgets")]
pub(crate) struct BudgetFlags {
    /// From a refusal of a NodeDisruption to its next attempt
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_limit)]
    retry_interval: Duration,
    /// How long a hook may take to answer
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_limit)]
    pub(crate) healthhook_timeout: Duration,
    /// Refuse a NodeDisruption that selects no node
    #[arg(long)]
    reject_empty_node_disruption: bool,
    /// Refuse a NodeDisruption that shares a node with a granted one, or with an older pending one
    #[arg(long)]
    reject_overlapping_disruption: bool,
    /// The types that a NodeDisruption may have. By default, any
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    node_disruption_types: Vec<String>,
    /// The types that a budget applies to if it lists none. By default, all
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    default_node_disruption_types: Vec<String>,
    /// The namespaces whose budgets count. By default, all
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    budget_namespaces: Vec<String>,
    /// The hosts that hooks may call, such as *.svc. By default, any
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_hook_host: Vec<String>,
    /// Serve /healthz and /readyz here too
    #[arg(long, value_name = "[HOST]:PORT", value_parser = parse_address)]
    pub(crate) health_probe_bind_address: Option<Box<[SocketAddr]>>,
    /// No effect: election is on unless --no-leader-elect is given
    #[arg(long)]
    leader_elect: bool,
}

impl BudgetFlags {
    pub(crate) fn settings(&self) -> BudgetSettings {
        BudgetSettings {
            retry_interval: self.retry_interval,
            rejects_empty: self.reject_empty_node_disruption,
            rejects_overlapping: self.reject_overlapping_disruption,
            types: items(&self.node_disruption_types),
        }
    }

    pub(crate) fn policy(&self) -> Result<BudgetPolicy> {
        let (accepted, default_types) =
            (self.settings().types, items(&self.default_node_disruption_types));
        if let Some(stray) =
            default_types.iter().find(|it| !accepted.is_empty() && !accepted.contains(it))
        {
            bail!(
                "--default-node-disruption-types has {stray:?}, which --node-disruption-types \
                 lacks"
            );
        }
        Ok(BudgetPolicy { namespaces: items(&self.budget_namespaces), default_types })
    }

    pub(crate) fn hook_hosts(&self) -> Vec<String> {
        items(&self.allow_hook_host)
    }
}
