//! The objects in a file.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use cyclops_api::atlassian::v1::{CycleNodeRequest, NodeGroup};
use k8s_openapi::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

const LARGEST_FILE: usize = 8 << 20;

/// Hands the file's bytes to `parse`.
pub(crate) fn read_with<T>(path: &Path, parse: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
    let load = || {
        let file: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= LARGEST_FILE, "it is larger than 8 MiB");
        parse(&bytes)
    };
    load().with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn read(path: &Path) -> Result<Vec<CycleNodeRequest>> {
    read_with(path, parse)
}

/// The manifest's documents, with each list replaced by its items.
pub(crate) fn objects(mut bytes: &[u8]) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for document in serde_saphyr::read::<_, Value>(&mut bytes) {
        let document = document.map_err(|error| match error.without_snippet() {
            serde_saphyr::Error::Budget { .. } => anyhow!(
                "a document has more than 250,000 keys and values, or is more than 64 levels \
                 deep: split it ({error})"
            ),
            _ => error.into(),
        })?;
        objects.extend_from_slice(
            document
                .get("items")
                .and_then(Value::as_array)
                .map_or(std::slice::from_ref(&document), Vec::as_slice),
        );
    }
    Ok(objects)
}

/// A NodeGroup stands for the request that would be made of it. Other kinds are passed over.
fn parse(bytes: &[u8]) -> Result<Vec<CycleNodeRequest>> {
    let mut requests = Vec::new();
    for object in &objects(bytes)? {
        if object["kind"] == CycleNodeRequest::KIND {
            requests.push(typed(object)?);
        } else if object["kind"] == NodeGroup::KIND {
            let group: NodeGroup = typed(object)?;
            ensure!(
                group.spec.cycle_settings.lets_group_cycle(),
                "NodeGroup {} is never cycled, since its concurrency is not above zero",
                object.pointer("/metadata/name").unwrap_or_default()
            );
            let mut request = group.to_request("cli");
            request.metadata.generate_name = group.metadata.name;
            requests.push(request);
        }
    }
    ensure!(!requests.is_empty(), "it holds no CycleNodeRequest and no NodeGroup");
    Ok(requests)
}

fn typed<K: Resource + DeserializeOwned>(object: &Value) -> Result<K> {
    serde_path_to_error::deserialize(object).with_context(|| {
        format!("{} {} is invalid", K::KIND, object.pointer("/metadata/name").unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = include_str!("../../../docs/examples/request.yaml");

    #[test]
    fn a_file_as_people_save_it_gives_what_a_clean_one_does() {
        let clean = parse(CLEAN.as_bytes()).unwrap();
        let json = serde_json::to_string_pretty(&clean[0]).unwrap();
        let utf_16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            CLEAN.replace('\n', "\r\n"),
            format!("\u{feff}{CLEAN}"),
            format!("---\n# Nothing.\n---\nkind: Namespace\n---\n{CLEAN}\n---\n"),
            format!("\u{feff}{}", json.replace("  ", "\t").replace('\n', "\r\n")),
            format!(r#"{{"kind":"List","items":[{json}]}}"#),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf_16]) {
            assert_eq!(parse(&bytes).unwrap(), clean, "{}", String::from_utf8_lossy(&bytes));
        }
        assert_eq!(parse(format!("{CLEAN}---\n{CLEAN}").as_bytes()).unwrap().len(), 2);
    }

    #[test]
    fn a_file_without_an_end_is_refused() {
        let error = format!("{:#}", read(Path::new("/dev/zero")).unwrap_err());
        assert!(error.ends_with("larger than 8 MiB"), "{error}");
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "holds no"),
            ("a: [", "line 1"),
            (&format!("[{}]", "1,".repeat(250_001)), "more than 250,000"),
            (&format!("{}{}", "[".repeat(65), "]".repeat(65)), "64 levels"),
            ("kind: NodeGroup\nspec: {cycleSettings: 7}", "spec.cycleSettings"),
        ] {
            let error = format!("{:#}", parse(text.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
