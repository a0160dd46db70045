//! The conventions that every type follows on the wire, each written once.

pub(crate) mod crd;
pub(crate) mod kind;
mod open_enum;

pub(crate) use self::{kind::kind, open_enum::open_enum};
pub(crate) use macro_rules_attribute::apply;

use serde::{Deserialize, Deserializer};

/// Makes a struct part of the API, through `#[apply(object)]`.
///
/// Options, lists, maps and flags are optional: left out when empty, and read as empty from
/// `null`. Fields of other types are required.
macro_rules! object {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        #[serde_with::apply(
            Option => #[serde(default, skip_serializing_if = "Option::is_none")],
            Vec => #[serde(
                default,
                deserialize_with = "crate::wire::null_as_default",
                skip_serializing_if = "Vec::is_empty",
            )],
            BTreeMap => #[serde(
                default,
                deserialize_with = "crate::wire::null_as_default",
                skip_serializing_if = "std::collections::BTreeMap::is_empty",
            )],
            bool => #[serde(
                default,
                deserialize_with = "crate::wire::null_as_default",
                skip_serializing_if = "std::ops::Not::not",
            )],
        )]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema, derive_setters::Setters)]
        #[serde(rename_all = "camelCase")]
        #[setters(prefix = "with_", into, strip_option)]
        #[non_exhaustive]
        $(#[$meta])*
        pub struct $name { $($fields)* }
    };
}
pub(crate) use object;

/// Go clients write an unset list, map or time as `null`.
pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
