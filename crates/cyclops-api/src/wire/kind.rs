//! The root object of a custom resource.
//!
//! kube's derive cannot make `spec` optional or put a field beside it, and the definitions that
//! we must match do both.

use std::marker::PhantomData;

use k8s_openapi::Resource;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

/// Declares a kind: its root struct, list alias, resource traits and definition.
macro_rules! kind {
    (@ClusterResourceScope) => {};
    (@NamespaceResourceScope) => {
        /// Sets the namespace.
        #[must_use]
        pub fn with_namespace(mut self, namespace: impl Into<String>) -> Self {
            self.metadata.namespace = Some(namespace.into());
            self
        }
    };
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            spec: $spec:ty,
            status: $status:ty,
            $($(#[doc = $extra_doc:literal])* $extra:ident: Option<$extra_type:ty>,)*
        }
        list: $list:ident,
        api: $group:literal / $version:literal / $plural:literal,
        scope: $scope:ident,
        short_names: $short_names:expr,
        columns: $columns:expr $(,)?
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        $(#[$meta])*
        pub struct $name {
            #[serde(flatten)]
            #[schemars(skip)]
            type_tag: $crate::wire::kind::TypeTag<Self>,
            /// Standard object metadata.
            #[serde(default, deserialize_with = "crate::wire::null::as_default")]
            #[schemars(skip)]
            pub metadata: kube::core::ObjectMeta,
            $(
                $(#[doc = $extra_doc])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $extra: Option<$extra_type>,
            )*
            /// What is asked for.
            #[serde(default, deserialize_with = "crate::wire::null::as_default")]
            pub spec: $spec,
            /// What the operator last observed and did.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub status: Option<$status>,
        }

        #[doc = concat!("A list of [`", stringify!($name), "`] objects.")]
        pub type $list = kube::core::ObjectList<$name>;

        impl $name {
            /// An object with this name and spec, and no status.
            pub fn new(name: impl Into<String>, spec: $spec) -> Self {
                let mut object = Self { spec, ..Self::default() };
                object.metadata.name = Some(name.into());
                object
            }

            $crate::wire::kind!(@$scope);
            $($crate::wire::setter!($extra: Option<$extra_type>);)*
            $crate::wire::setter!(status: Option<$status>);
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = concat!($group, "/", $version);
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($name);
            const VERSION: &'static str = $version;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = kube::core::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }

        impl kube::CustomResourceExt for $name {
            fn crd() -> $crate::wire::crd::CustomResourceDefinition {
                $crate::wire::crd::define::<Self>(&$columns)
            }

            fn crd_name() -> &'static str {
                concat!($plural, ".", $group)
            }

            fn api_resource() -> kube::core::ApiResource {
                kube::core::ApiResource::erase::<Self>(&())
            }

            fn shortnames() -> &'static [&'static str] {
                &$short_names
            }
        }
    };
}
pub(crate) use kind;

/// The `apiVersion` and `kind` of `K`: always written, and checked when present.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TypeTag<K>(PhantomData<K>);

impl<K> Default for TypeTag<K> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypeFields<T> {
    api_version: T,
    kind: T,
}

impl<K: Resource> Serialize for TypeTag<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        TypeFields { api_version: K::API_VERSION, kind: K::KIND }.serialize(serializer)
    }
}

impl<'de, K: Resource> Deserialize<'de> for TypeTag<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let found = TypeFields::<Option<String>>::deserialize(deserializer)?;
        for (field, found, expected) in
            [("kind", found.kind, K::KIND), ("apiVersion", found.api_version, K::API_VERSION)]
        {
            if let Some(found) = found.filter(|found| found != expected) {
                return Err(D::Error::custom(format!("{field} is {found:?}, not {expected:?}")));
            }
        }
        Ok(Self::default())
    }
}
