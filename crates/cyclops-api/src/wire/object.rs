/// Makes a struct part of the API, through `#[apply(object)]`.
///
/// Options, lists, maps and flags are optional, and are left out when empty. Fields of other types
/// are required. Each field but a hidden one gets a `with_` method, since the struct is
/// non-exhaustive.
macro_rules! object {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        #[serde_with::apply(
            Option => #[serde(default, skip_serializing_if = "Option::is_none")],
            Vec => #[serde(
                default,
                deserialize_with = "crate::wire::null::in_list",
                skip_serializing_if = "Vec::is_empty",
            )],
            BTreeMap => #[serde(
                default,
                deserialize_with = "crate::wire::null::in_map",
                skip_serializing_if = "std::collections::BTreeMap::is_empty",
            )],
            bool => #[serde(
                default,
                deserialize_with = "crate::wire::null::as_default",
                skip_serializing_if = "std::ops::Not::not",
            )],
        )]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        $(#[$meta])*
        pub struct $name { $($fields)* }

        impl $name {
            $crate::wire::setters! { $($fields)* }
        }
    };
}
pub(crate) use object;

macro_rules! setters {
    ($($(#$attribute:tt)* pub $field:ident: $outer:ident $(<$($inner:ident),+>)?),* $(,)?) => {
        $($crate::wire::setter! { $(#$attribute)* $field: $outer $(<$($inner),+>)? })*
    };
}
pub(crate) use setters;

/// Takes the most convenient argument for the field's type. Unsigned numbers are taken as they
/// are, because a bare literal would not convert.
macro_rules! setter {
    (#[doc(hidden)] $($field:tt)*) => {};
    (#$attribute:tt $($field:tt)*) => { $crate::wire::setter!($($field)*); };
    (@ $field:ident, |$value:ident: $type:ty| $convert:expr) => {
        pastey::paste! {
            #[doc = concat!("Sets [`Self::", stringify!([<$field>]), "`].")]
            #[must_use]
            pub fn [<with_ $field>](mut self, $value: $type) -> Self {
                self.$field = $convert;
                self
            }
        }
    };
    ($field:ident: u32) => { $crate::wire::setter!(@ $field, |value: u32| value); };
    ($field:ident: Option<u32>) => { $crate::wire::setter!(@ $field, |value: u32| Some(value)); };
    ($field:ident: Option<IntOrString>) => {
        $crate::wire::setter!(@ $field, |value: impl $crate::cyclops::v1alpha1::rke::IntoIntOrString| Some(value.into_int_or_string()));
    };
    ($field:ident: Vec<u16>) => {
        $crate::wire::setter!(@ $field, |items: impl IntoIterator<Item = u16>| items.into_iter().collect());
    };
    ($field:ident: Option<$inner:ty>) => {
        $crate::wire::setter!(@ $field, |value: impl Into<$inner>| Some(value.into()));
    };
    ($field:ident: Vec<$item:ty>) => {
        $crate::wire::setter!(@ $field, |items: impl IntoIterator<Item = impl Into<$item>>| {
            items.into_iter().map(Into::into).collect()
        });
    };
    ($field:ident: BTreeMap<$key:ty, $item:ty>) => {
        $crate::wire::setter!(@ $field, |entries: impl IntoIterator<Item = (impl Into<$key>, impl Into<$item>)>| {
            entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
        });
    };
    ($field:ident: $type:ty) => { $crate::wire::setter!(@ $field, |value: impl Into<$type>| value.into()); };
}
pub(crate) use setter;
