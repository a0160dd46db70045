//! Why no node can take a pod.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use crate::{model::Pod, text};

/// The first rule that keeps a pod off one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule<'a> {
    Cordoned,
    NotReady,
    /// Holds the taint's key.
    Taint(&'a str),
    NodeAffinity,
    /// The workload's template has a `nodeName`.
    NodeName,
    /// Holds the claim's key.
    VolumeTopology(&'a str),
    HostPort(i32),
    Resource(&'a str),
    /// Holds the CSI driver's name.
    AttachmentLimit(&'a str),
    /// This rule and those below hold a topology key.
    Spread(&'a str),
    Affinity(&'a str),
    AntiAffinity(&'a str),
    OthersAntiAffinity(&'a str),
    /// The node comes only once the drain has ended, which needs the pod to be running again.
    TooLate,
}

impl Rule<'_> {
    /// Whether the rule holds whichever other pods there are.
    pub(crate) fn is_about_node(self) -> bool {
        self < Self::HostPort(i32::MIN)
    }
}

/// Reads on from a number of nodes.
impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned => write!(f, "being drained or cordoned"),
            Self::NotReady => write!(f, "not Ready"),
            Self::Taint(key) => write!(f, "with the untolerated taint {key}"),
            Self::NodeAffinity => write!(f, "outside its nodeSelector or node affinity"),
            Self::NodeName => write!(f, "not named by its template's nodeName"),
            Self::VolumeTopology(claim) => write!(f, "out of reach of the volume of {claim}"),
            Self::HostPort(port) => write!(f, "with the host port {port} in use"),
            Self::Resource("pods") => write!(f, "at the limit on pods"),
            Self::Resource(name) => write!(f, "with insufficient {name}"),
            Self::AttachmentLimit(driver) => write!(f, "at the limit on volumes of {driver}"),
            Self::Spread(key) => write!(f, "against its topology spread constraints ({key})"),
            Self::Affinity(key) => write!(f, "against its pod affinity ({key})"),
            Self::AntiAffinity(key) => write!(f, "against its pod anti-affinity ({key})"),
            Self::OthersAntiAffinity(key) => {
                write!(f, "against another pod's anti-affinity ({key})")
            }
            Self::TooLate => {
                write!(f, "that comes after the drain, too late for its PDB or its overlap")
            }
        }
    }
}

#[derive(Debug)]
pub struct Refusal<'a> {
    pub pod: &'a Pod,
    /// How many nodes each rule keeps the pod off.
    nodes: BTreeMap<Rule<'a>, usize>,
}

impl<'a> Refusal<'a> {
    pub(super) fn of(pod: &'a Pod) -> Self {
        Self { pod, nodes: BTreeMap::new() }
    }

    pub(super) fn count(&mut self, rule: Rule<'a>) {
        *self.nodes.entry(rule).or_default() += 1;
    }

    pub(super) fn lacks_company(&self) -> bool {
        self.rules().any(|rule| matches!(rule, Rule::Affinity(_)))
    }

    /// The rules in the scheduler's order, so the last is of the nodes that came closest.
    pub fn rules(&self) -> impl DoubleEndedIterator<Item = Rule<'a>> {
        self.nodes.keys().copied()
    }
}

/// The rules, with those of the nodes that came closest first.
impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rules: Vec<_> = self.nodes.iter().collect();
        rules.sort_by_key(|(rule, _)| Reverse(**rule));
        let counted = rules.into_iter().map(|(rule, nodes)| {
            format!("{nodes} {} {rule}", if *nodes == 1 { "node" } else { "nodes" })
        });
        f.write_str(&text::some_of(counted, ", "))
    }
}
