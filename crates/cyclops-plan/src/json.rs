use serde_json::{Map, Value};

/// Editing JSON. Assigning through an index panics on what is not an object.
pub trait JsonExt {
    /// The field, which is made null if it is absent. Anything but an object becomes an empty one.
    fn field(&mut self, name: &str) -> &mut Value;
}

impl JsonExt for Value {
    fn field(&mut self, name: &str) -> &mut Value {
        if !self.is_object() {
            *self = Map::new().into();
        }
        match self {
            Self::Object(fields) => fields.entry(name).or_insert(Self::Null),
            other => other,
        }
    }
}
