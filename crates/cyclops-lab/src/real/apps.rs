//! Manifests of applications that answer HTTP on real machines.

use std::{fs, os::unix::fs::PermissionsExt};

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
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({ "storage": "1Gi" }));
        let mut volumes = Vec::new();
        for name in (0..count).map(|index| format!("disk-{index}")) {
            // The kubelet applies no fsGroup to a hostPath.
            let folder = self.plane.folder().join("disks").join(&name);
            fs::create_dir(&folder)?;
            fs::set_permissions(folder, PermissionsExt::from_mode(0o777))?;
            let path = json!({ "path": format!("{DISKS}/{name}") });
            volumes.push(json!({
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": { "name": name },
                "spec": { "accessModes": modes, "capacity": size, "hostPath": path },
            }));
        }
        self.plane.apply(volumes).await?;
        Ok(json!({ "accessModes": modes, "resources": { "requests": size } }))
    }
}
