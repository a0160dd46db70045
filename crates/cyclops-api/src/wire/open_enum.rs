/// Declares a string with known values that also keeps the values it does not know.
///
/// The default is the text after the name, or else empty. With `#[closed]` the schema admits only the known values.
macro_rules! open_enum {
    (#[closed] $($rest:tt)*) => { $crate::wire::open_enum!(@declare true, $($rest)*); };
    (@declare $closed:literal,
        $(#[doc = $doc:literal])*
        pub enum $name:ident $(= $default:literal)? {
            $($(#[doc = $variant_doc:literal])* $variant:ident = $text:literal,)*
        }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        #[serde(from = "String", into = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $variant_doc])* $variant,)*
            /// A value that this version does not know. A later version may give it a variant, so
            /// test for one with `==` or [`Self::as_str`], not with a pattern.
            #[non_exhaustive]
            Unrecognised(String),
        }

        impl $name {
            /// The values that this version knows, as they are written.
            pub const KNOWN: &[&str] = &[$($text),*];

            /// The value as it is written.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Unrecognised(text) => text,
                }
            }

            /// Whether this version knows the value.
            pub fn is_known(&self) -> bool {
                !matches!(self, Self::Unrecognised(_))
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                match text {
                    $($text => Self::$variant,)*
                    _ => Self::Unrecognised(text.to_owned()),
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().to_owned()
            }
        }

        impl Default for $name {
            fn default() -> Self {
                concat!("", $($default)?).into()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.as_str() == other.as_str()
            }
        }

        impl Eq for $name {}

        impl std::hash::Hash for $name {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.as_str().hash(state);
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let mut schema = schemars::json_schema!({ "type": "string" });
                if $closed {
                    schema.insert("enum".into(), Self::KNOWN.into());
                }
                schema
            }
        }
    };
    ($($rest:tt)*) => { $crate::wire::open_enum!(@declare false, $($rest)*); };
}
pub(crate) use open_enum;
