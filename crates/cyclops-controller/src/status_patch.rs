//! JSON merge patches of a status.

use serde::Serialize;
use serde_json::{Map, Value};

/// A patch from one status to another. It leaves out what has not changed, and so also keeps the
/// fields that this version does not know.
pub fn of_status<T: Serialize + Default + PartialEq>(
    from: &T,
    to: &T,
) -> Result<Value, serde_json::Error> {
    // The default stands for no status at all, which has none of the required fields yet.
    let from = if *from == T::default() { Value::Null } else { serde_json::to_value(from)? };
    Ok(difference(&from, serde_json::to_value(to)?))
}

fn difference(from: &Value, to: Value) -> Value {
    let (Value::Object(from), Value::Object(fields)) = (from, &to) else { return to };
    let removed =
        from.keys().filter(|key| !fields.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = fields.iter().filter(|(key, value)| from.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (key.clone(), difference(from.get(key).unwrap_or(&Value::Null), value.clone()))
    });
    removed.chain(changed).collect::<Map<_, _>>().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_holds_only_what_changed() {
        let from = json!({ "same": 1, "gone": 2, "inner": { "same": 1, "gone": 2 }, "list": [1] });
        let to = json!({ "same": 1, "new": 3, "inner": { "same": 1 }, "list": [1, 2] });
        let patch = json!({ "gone": null, "new": 3, "inner": { "gone": null }, "list": [1, 2] });
        assert_eq!(difference(&from, to), patch);
    }
}
