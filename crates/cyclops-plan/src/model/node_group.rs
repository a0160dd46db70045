use cyclops_api::{
    Selector, Validate,
    atlassian::v1::{self as api, NodeGroupStatus, keys},
    kube::core::DynamicObject,
};

use super::{
    Meta, Record, annotation,
    read::{known_part, part},
    request::groups_named,
};

#[derive(Clone, Debug)]
pub struct NodeGroup {
    pub meta: Meta,
    pub groups: Vec<String>,
    pub wants_shields: bool,
    /// The object with only its name and spec. The spec is empty if it could not be read.
    pub object: api::NodeGroup,
    /// The node selector, or whatever is wrong with the spec.
    pub selector: Result<Selector, String>,
    pub status: NodeGroupStatus,
}

impl NodeGroup {
    /// The selector, unless neither the observer nor `kubectl cycle` may make a request for it.
    pub fn cyclable(&self) -> Result<&Selector, String> {
        let (selector, settings) = (self.selector.as_ref()?, &self.object.spec.cycle_settings);
        if !settings.lets_group_cycle() {
            return Err("its concurrency is not above zero".to_owned());
        }
        if settings.cycling_timeout.as_ref().is_some_and(|timeout| timeout.to_std().is_none()) {
            return Err("its cyclingTimeout is negative".to_owned());
        }
        Ok(selector)
    }
}

impl From<DynamicObject> for NodeGroup {
    fn from(stored: DynamicObject) -> Self {
        let status = part::<NodeGroupStatus>(&stored, "status");
        let meta = Meta::from(&stored.metadata).unreadable_for(status.as_ref().err());
        let spec = match &meta.unreadable {
            Some(cause) => Err(cause.to_string()),
            None => known_part::<api::NodeGroupSpec>(&stored, "spec"),
        };
        let object = api::NodeGroup::new(&*meta.name, spec.clone().unwrap_or_default());
        let selector = object.validate().and_then(|()| object.spec.node_selector());
        Self {
            selector: spec.and(selector.map_err(|errors| errors.to_string())),
            groups: groups_named(&stored),
            wants_shields: annotation(&stored.metadata, keys::DISABLE_ANNOTATION_MANAGEMENT)
                != Some("true"),
            status: status.unwrap_or_default(),
            meta,
            object,
        }
    }
}

impl Record for NodeGroup {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}
