//! What the docs and the crate's examples tell people to do.

#![expect(dead_code, reason = "the examples' main functions")]

#[path = "../../../cyclops-api/examples/patch_request.rs"]
mod patch_request;
#[path = "../../../cyclops-api/examples/read_budgets.rs"]
mod read_budgets;
#[path = "../../../cyclops-api/examples/submit_request.rs"]
mod submit_request;

use std::{collections::BTreeSet, fs};

use cyclops_lab::{ControlPlane, Result, eventually, manifest};
use serde_json::json;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[tokio::test]
async fn the_committed_definitions_install_and_each_documented_manifest_comes_back_whole()
-> Result<()> {
    let plane = ControlPlane::start_bare().await?;
    plane.kubectl(&["apply", "--filename", &format!("{ROOT}/charts/cyclops/crds")]).await?;
    let established =
        plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await?;
    assert_eq!(established.lines().count(), 8);

    let readme = fs::read_to_string(format!("{ROOT}/README.md"))?;
    let mut texts: Vec<_> = readme
        .split("```yaml")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .map(str::to_owned)
        .collect();
    for entry in fs::read_dir(format!("{ROOT}/docs/examples"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            texts.push(fs::read_to_string(path)?);
        }
    }
    let mut kinds = BTreeSet::new();
    for text in texts {
        for object in manifest::read(&plane, &text).await? {
            let trial = manifest::try_out(&plane, &object).await?;
            assert!(
                trial.errors.is_empty() && trial.warnings.is_empty() && trial.lost.is_empty(),
                "{object}: {trial:?}"
            );
            kinds.insert(object["kind"].to_string());
        }
    }
    assert_eq!(kinds.len(), 7, "every kind that people write has an example");

    let explained = eventually("the schema to be published", async || {
        Ok(plane.kubectl(&["explain", "adb.spec.maxDisruptions"]).await.ok())
    });
    assert!(explained.await?.contains("0 blocks all"));
    Ok(())
}

#[tokio::test]
async fn the_crate_examples_run_and_a_patch_keeps_a_field_from_a_later_version() -> Result<()> {
    let mut definitions = serde_json::to_value(cyclops_api::crds())?;
    let settings = "/0/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/cycleSettings/properties";
    definitions.pointer_mut(settings).unwrap()["fromTheFuture"] =
        json!({ "type": "string", "default": "unset" });
    let plane = ControlPlane::start_bare().await?;
    plane.install_crds(serde_json::from_value(definitions)?).await?;

    submit_request::submit(plane.client()).await.unwrap();
    let request = ["--namespace=kube-system", "cnr/from-rust"];
    let later_edit = r#"--patch={"spec":{"cycleSettings":{"fromTheFuture":"kept"}}}"#;
    plane.kubectl(&[&["patch", "--type=merge", later_edit], &request[..]].concat()).await?;
    patch_request::widen(plane.client()).await.unwrap();
    let fields =
        "--output=jsonpath={.spec.cycleSettings.concurrency} {.spec.cycleSettings.fromTheFuture}";
    assert_eq!(plane.kubectl(&[&["get", fields], &request[..]].concat()).await?, "4 kept");

    plane.kubectl(&["apply", "--filename", &format!("{ROOT}/docs/examples/budgets.yaml")]).await?;
    let status = r#"--patch={"status":{"disruptionsAllowed":1,"watchedNodes":["a","b"]}}"#;
    plane.kubectl(&["patch", "adb/store", "--subresource=status", "--type=merge", status]).await?;
    assert_eq!(
        read_budgets::budgets(plane.client()).await?,
        ["default/store allows 1 more on 2 nodes", "workers is frozen"]
    );
    Ok(())
}
