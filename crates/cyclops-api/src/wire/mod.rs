//! The conventions that every type follows on the wire, each written once.

pub(crate) mod crd;
pub(crate) mod kind;
pub(crate) mod null;
mod object;
mod open_enum;
pub(crate) mod schema;
pub(crate) mod time;

pub(crate) use macro_rules_attribute::apply;

pub(crate) use self::{
    kind::kind,
    object::{object, setter, setters},
    open_enum::open_enum,
};
