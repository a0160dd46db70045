//! Manifests of applications that answer HTTP on real machines.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::{Value, json};

use super::{BUSYBOX, DISKS, RealLab};
use crate::Result;

const PORT: u16 = 9000;

/// Like most servers, it exits at SIGTERM, whatever the proxies still send it.
const SERVE: &str = "trap 'exit 0' TERM; httpd -f -p 9000 -h /www & wait";

/// Makes the pods of one of [`crate::apps`]'s manifests serve. Returns it with its Service.
pub fn serving(mut workload: Value) -> [Value; 2] {
    let name = workload["metadata"]["name"].clone();
    let pod = pod_spec(&mut workload);
    pod["terminationGracePeriodSeconds"] = 10.into();
    let container = &mut pod["containers"][0];
    (container["image"], container["command"]) = (BUSYBOX.into(), json!(["sh", "-c", SERVE]));
    container["resources"] = json!({ "requests": { "cpu": "50m" } });
    container["readinessProbe"] =
        json!({ "tcpSocket": { "port": PORT }, "periodSeconds": 1, "timeoutSeconds": 3 });
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": name },
        "spec": { "selector": { "app": name }, "ports": [{ "port": 80, "targetPort": PORT }] },
    });
    [workload, service]
}

/// Has the workload's pods serve for two more seconds once they are told to stop.
pub fn with_pre_stop(mut workload: Value) -> Value {
    pod_spec(&mut workload)["containers"][0]["lifecycle"] =
        json!({ "preStop": { "sleep": { "seconds": 2 } } });
    workload
}

fn pod_spec(workload: &mut Value) -> &mut Value {
    if workload["kind"] == "Pod" {
        return &mut workload["spec"];
    }
    &mut workload["spec"]["template"]["spec"]
}

impl RealLab {
    /// Adds volumes that any node can use, and returns the spec of a claim on one.
    pub async fn add_volumes(&self, count: usize) -> Result<Value> {
        for name in (0..count).map(|index| format!("disk-{index}")) {
            let source = json!({ "hostPath": { "path": format!("{DISKS}/{name}") } });
            self.add_volume(&name, &Path::new("disks").join(&name), source).await?;
        }
        Ok(claim())
    }

    /// Adds a local volume on each of these nodes, and returns the spec of a claim on one.
    pub async fn add_local_volumes(&self, nodes: &[String]) -> Result<Value> {
        let class = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": { "name": "local" },
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        self.plane.apply([class]).await?;
        for node in nodes {
            let host =
                json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] });
            let source = json!({
                "storageClassName": "local",
                "local": { "path": "/var/lib/local" },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [host] }] } },
            });
            self.add_volume(node, &Path::new(node).join("lib/local"), source).await?;
        }
        let mut claim = claim();
        claim["storageClassName"] = "local".into();
        Ok(claim)
    }

    async fn add_volume(&self, name: &str, folder: &Path, mut spec: Value) -> Result<()> {
        // The kubelet applies no fsGroup to a hostPath.
        let folder = self.plane.folder().join(folder);
        fs::create_dir(&folder)?;
        fs::set_permissions(folder, PermissionsExt::from_mode(0o777))?;
        let mut claim = claim();
        (spec["accessModes"], spec["capacity"]) =
            (claim["accessModes"].take(), claim["resources"]["requests"].take());
        let metadata = json!({ "name": name });
        let volume = json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec });
        self.plane.apply([volume]).await.map(drop)
    }
}

fn claim() -> Value {
    json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } })
}
