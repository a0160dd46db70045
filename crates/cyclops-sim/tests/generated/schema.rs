//! Varies a sound object within its schema, towards the values at the edges.

use std::iter;

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// Each is what some field means, or nearly so. The names are those of things in the world.
const TEXTS: &[&str] = &[
    "",
    " ",
    "-",
    "0",
    "-1",
    "1",
    "50%",
    "101%",
    "999999999%",
    "9223372036854775807",
    "1e999",
    "8Ei",
    "1n",
    "0.1m",
    "true",
    "é€\u{202e}\n😀",
    "a,b c",
    "*",
    "[0-1]",
    "[9-1]",
    "0s",
    "1ns",
    "-5m",
    "2562047h",
    "00:00",
    "24:00",
    "9999-12-31",
    "0001-01-01",
    "Pacific/Kiritimati",
    "0 0 31 2 *",
    "@every 1ns",
    "3.4.16",
    "3.99999999999999999999.0",
    "http://hook/",
    "http://{{ .NodeIP }}:99999/",
    "(?i)a{99}",
    "In",
    "NotIn",
    "Exists",
    "Gt",
    "Ready",
    "True",
    "False",
    "Running",
    "Pending",
    "Bound",
    "Lost",
    "NoSchedule",
    "NoExecute",
    "RollingUpdate",
    "Draining",
    "Rebooting",
    "granted",
    "ReplicaSet",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "app",
    "web",
    "node-group",
    "w",
    "w-1",
    "other",
    "odd-0",
    "odd-1",
    "default",
    "cpu",
    "memory",
    "aws:///",
    "gce://p/z/vm",
    "kubernetes.io/hostname",
    "topology.kubernetes.io/zone",
];

const TIMES: &[&str] = &[
    "0001-01-01T00:00:00Z",
    "1969-12-31T23:59:59Z",
    "2030-01-01T00:01:00Z",
    "9999-12-30T22:00:00Z",
    "9999-12-31T23:59:59Z",
];

const NUMBERS: &[i64] = &[i64::MIN, -1, 0, 1, 2, 3, 100, i64::MAX];

/// Of the values that the sound object has.
const KEPT_SHARE: f64 = 0.96;

pub(crate) struct Variations<'a> {
    /// What `$ref` points into.
    pub(crate) root: &'a Value,
    pub(crate) rng: &'a mut Rng,
    /// Of the optional fields that the sound object lacks.
    pub(crate) added_share: f64,
    /// The keys of our labels and annotations.
    pub(crate) keys: &'a [&'a str],
}

impl Variations<'_> {
    pub(crate) fn of(&mut self, schema: &Value, sound: Option<&Value>) -> Value {
        let root = self.root;
        if let Some(name) = schema["$ref"].as_str() {
            return self.of(root.pointer(name.trim_start_matches('#')).unwrap(), sound);
        }
        if let Some(only) = schema.pointer("/allOf/0") {
            return self.of(only, sound);
        }
        let sound = sound.filter(|it| it.is_object() || self.rng.f64() < KEPT_SHARE);
        match (schema["type"].as_str(), sound) {
            (Some("object"), _) => self.object(schema, sound),
            (Some("array"), _) => self.array(schema, sound),
            (_, Some(sound)) => sound.clone(),
            _ if schema["enum"].is_array() => {
                self.rng.choice(schema["enum"].as_array().unwrap()).unwrap().clone()
            }
            (Some("boolean"), _) => self.rng.bool().into(),
            (Some("integer" | "number"), _) => self.number(schema).into(),
            (Some("string"), _) if schema["format"] == "date-time" => self.pick(TIMES).into(),
            (None, _) if schema["x-kubernetes-int-or-string"] == true && self.rng.bool() => {
                self.number(&json!({ "format": "int32" })).into()
            }
            _ if self.rng.u8(..50) == 0 => "€".repeat(2000).into(),
            _ => self.pick(TEXTS).into(),
        }
    }

    fn object(&mut self, schema: &Value, sound: Option<&Value>) -> Value {
        let mut object = Map::new();
        if let Some(properties) = schema["properties"].as_object() {
            let is_required = |name: &str| {
                schema["required"].as_array().is_some_and(|it| it.contains(&name.into()))
            };
            for (name, property) in properties {
                let value = sound.and_then(|it| it.get(name));
                let share = if value.is_some() { KEPT_SHARE } else { self.added_share };
                if is_required(name) || self.rng.f64() < share {
                    object.insert(name.clone(), self.of(property, value));
                }
            }
        } else if schema["additionalProperties"].is_object() {
            object.extend(sound.and_then(Value::as_object).cloned().unwrap_or_default());
            while self.rng.f64() < self.added_share + 0.1 {
                let key = if self.rng.bool() { self.pick(self.keys) } else { self.pick(TEXTS) };
                object.insert(key.into(), self.of(&schema["additionalProperties"], None));
            }
        } else if let Some(sound) = sound {
            return sound.clone();
        } else {
            return (0..self.pick(&[0, 1, 150])).fold(json!({}), |it, _| json!({ "f:a": it }));
        }
        object.into()
    }

    fn array(&mut self, schema: &Value, sound: Option<&Value>) -> Value {
        let items: Vec<_> = match sound.and_then(Value::as_array) {
            Some(items) => items.iter().map(Some).collect(),
            None => iter::repeat_n(None, self.rng.usize(..3)).collect(),
        };
        items.into_iter().map(|item| self.of(&schema["items"], item)).collect()
    }

    fn number(&mut self, schema: &Value) -> i64 {
        let (least, most) = match schema["format"].as_str() {
            Some("int32") => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        };
        let bound = |name: &str| schema[name].as_f64().and_then(|it| it.to_string().parse().ok());
        self.pick(NUMBERS)
            .clamp(bound("minimum").unwrap_or(least), bound("maximum").unwrap_or(most))
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())]
    }
}
