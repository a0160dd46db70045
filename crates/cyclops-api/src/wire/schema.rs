//! Rules that the API server applies, for `#[schemars(transform = ...)]`.
//!
//! It will run a CEL rule only where it can bound the cost, which is why lists and strings near a
//! rule have a greatest length.

use schemars::{Schema, transform::Transform};
use serde_json::{Value, json};

/// A CEL rule, and a message that says how to write the value instead.
pub(crate) fn rule(rule: &str, message: &str) -> impl Transform + use<> {
    add(json!({ "rule": rule, "message": message }))
}

/// A rule that is not applied to objects that are stored already, so they can still be deleted.
pub(crate) fn rule_on_creation(rule: &str, message: &str) -> impl Transform + use<> {
    add(
        json!({ "rule": format!("oldSelf.hasValue() || {rule}"), "optionalOldSelf": true, "message": message }),
    )
}

fn add(validation: Value) -> impl Transform {
    move |schema: &mut Schema| {
        if let Value::Array(rules) =
            schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]))
        {
            rules.push(validation.clone());
        }
    }
}

/// A string that must match `pattern`, unless it is empty.
pub(crate) fn pattern(pattern: &str, message: &str) -> impl Transform + use<> {
    let mut matches = rule(&format!("self == '' || self.matches('^({pattern})$')"), message);
    move |schema: &mut Schema| {
        schema.ensure_object().entry("maxLength").or_insert(64.into());
        matches.transform(schema);
    }
}

/// A list whose items are told apart by one field.
pub(crate) fn keyed_by(key: &'static str) -> impl Transform {
    move |schema: &mut Schema| {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
        schema.insert("x-kubernetes-list-map-keys".into(), json!([key]));
    }
}

/// A label selector is applied whole: merging two would select what neither author meant.
pub(crate) fn atomic(schema: &mut Schema) {
    schema.insert("x-kubernetes-map-type".into(), "atomic".into());
}

/// A label selector whose expressions are well formed.
pub(crate) fn checked_selector(schema: &mut Schema) {
    atomic(schema);
    let Some(Value::Object(expressions)) = schema.pointer_mut("/properties/matchExpressions")
    else {
        return;
    };
    expressions.insert("maxItems".into(), 1000.into());
    let Some(item) = expressions.get_mut("items") else { return };
    let operators = json!(["In", "NotIn", "Exists", "DoesNotExist"]);
    insert(item.pointer_mut("/properties/operator"), "enum", operators);
    let rules = json!([{
        "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        "message": "give values with In and NotIn, and none with Exists and DoesNotExist",
    }]);
    insert(Some(item), "x-kubernetes-validations", rules);
}

/// Sets a keyword of a part of a schema, if that part is there.
pub(crate) fn insert(part: Option<&mut Value>, keyword: &str, value: impl Into<Value>) {
    if let Some(part) = part.and_then(Value::as_object_mut) {
        part.insert(keyword.to_owned(), value.into());
    }
}

/// Keeps the fields that the schema does not name, where the API server would drop them.
pub(crate) fn keeps_unknown_fields(schema: &mut Schema) {
    schema.remove("additionalProperties");
    schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
}

/// Refuses a key that Go would have read as another, and that would otherwise be dropped unseen. A
/// rule can only see a field that the schema declares.
pub(crate) fn refuses(key: &str, r#type: &str, message: &str) -> impl Transform + use<> {
    let mut field = json!({ "type": r#type, "x-kubernetes-validations": [{ "rule": "false", "message": message }] });
    if r#type == "object" {
        insert(Some(&mut field), "x-kubernetes-preserve-unknown-fields", true);
    }
    let key = key.to_owned();
    move |schema: &mut Schema| insert(schema.get_mut("properties"), &key, field.clone())
}
