//! CustomResourceDefinitions from the Rust types.

use std::any::TypeId;

pub(crate) use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::{NamespaceResourceScope, Resource};
use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// A column of `kubectl get`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Column {
    name: &'static str,
    r#type: &'static str,
    json_path: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
}

impl Column {
    pub(crate) const AGE: Self = Self::new("Age", "date", ".metadata.creationTimestamp");

    pub(crate) const fn string(name: &'static str, json_path: &'static str) -> Self {
        Self::new(name, "string", json_path)
    }

    pub(crate) const fn integer(name: &'static str, json_path: &'static str) -> Self {
        Self::new(name, "integer", json_path)
    }

    /// Shown only with `-o wide`, which leaves the default columns as scripts know them.
    pub(crate) const fn wide(self) -> Self {
        Self { priority: Some(1), ..self }
    }

    const fn new(name: &'static str, r#type: &'static str, json_path: &'static str) -> Self {
        Self { name, r#type, json_path, priority: None }
    }
}

pub(crate) fn define<K>(columns: &[Column]) -> CustomResourceDefinition
where
    K: Resource<Scope: 'static> + CustomResourceExt + JsonSchema,
{
    let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
    let definition = json!({
        "metadata": { "name": K::crd_name() },
        "spec": {
            "group": K::GROUP,
            "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": K::KIND,
                "listKind": format!("{}List", K::KIND),
                "plural": K::URL_PATH_SEGMENT,
                "singular": K::KIND.to_lowercase(),
                "shortNames": K::shortnames(),
            },
            "versions": [{
                "name": K::VERSION,
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "additionalPrinterColumns": columns,
                "schema": { "openAPIV3Schema": schema_of::<K>() },
            }],
        },
    });
    #[expect(clippy::expect_used, reason = "built from our own types alone, and tested for each")]
    serde_json::from_value(definition).expect("the definition is well formed")
}

fn schema_of<K: JsonSchema>() -> Value {
    let mut schema = SchemaSettings::draft07()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(RecursiveTransform(make_structural))
        .into_generator()
        .into_root_schema_for::<K>()
        .to_value();
    // `spec` reads as empty when it is absent, but that is no default for the API server to store.
    schema.pointer_mut("/properties/spec").and_then(|it| it.as_object_mut()?.remove("default"));
    for (field, r#type) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        super::schema::insert(schema.get_mut("properties"), field, json!({ "type": r#type }));
    }
    schema
}

/// Rewrites one level of JSON Schema in the dialect that the API server accepts.
fn make_structural(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    fields.remove("title");

    // A field has one type. Whether it may be null is said apart, below.
    if let Some(Value::Array(choices)) = fields.remove("anyOf") {
        let present = choices.into_iter().find(|choice| choice["type"] != "null");
        if let Some(Value::Object(inner)) = present {
            for (key, value) in inner {
                fields.entry(key).or_insert(value);
            }
        }
    }
    if let Some(Value::Array(types)) = fields.get("type") {
        let present = types.iter().find(|r#type| *r#type != "null").cloned();
        fields.insert("type".into(), present.unwrap_or_default());
    }
    if let Some(Value::Array(values)) = fields.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }

    // Server-side apply refuses a `null` that it is not told to expect, where other writes drop it.
    let required = fields.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    if let Some(Value::Object(properties)) = fields.get_mut("properties") {
        for (name, field) in
            properties.iter_mut().filter_map(|(name, field)| Some((name, field.as_object_mut()?)))
        {
            if !required.iter().any(|required| required == name) && !field.contains_key("default") {
                field.insert("nullable".into(), true.into());
            }
        }
    }

    // A quantity may also be a bare fraction, as in `cpu: 0.5`, which is neither of those.
    if fields
        .get("description")
        .and_then(Value::as_str)
        .is_some_and(|text| text.starts_with("Quantity is"))
    {
        *fields = quantity();
    }
    if fields.get("format").is_some_and(|format| format == "int32") {
        fields.entry("minimum").or_insert(i32::MIN.into());
        fields.entry("maximum").or_insert(i32::MAX.into());
    }
    // The API server knows no unsigned formats, so the range is spelt out.
    if fields.get("format").is_some_and(|format| format == "uint32") {
        fields.remove("format");
        fields.entry("maximum").or_insert(u32::MAX.into());
    }
    if let Some(Value::String(description)) = fields.get_mut("description") {
        *description = unwrap_lines(description);
    }
}

/// A string or a number. Having no one type, it rules the others out by what none of them can meet.
fn quantity() -> Map<String, Value> {
    let schema = json!({
        "x-kubernetes-preserve-unknown-fields": true,
        "pattern": "^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        "not": { "enum": [true, false] },
        "minProperties": 1, "maxProperties": 0,
        "minItems": 1, "maxItems": 0,
    });
    schema.as_object().cloned().unwrap_or_default()
}

/// `kubectl explain` wraps text itself, so the line breaks of a doc comment would show as ragged.
fn unwrap_lines(text: &str) -> String {
    let paragraphs: Vec<_> = text.split("\n\n").map(|lines| lines.replace('\n', " ")).collect();
    paragraphs.join("\n\n")
}
