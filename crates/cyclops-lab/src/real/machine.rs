//! One real machine: containerd, a kubelet and kube-proxy, in namespaces of their own.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{
    GATEWAY,
    cgroups::Cgroups,
    images::BUSYBOX,
    network::{self, BRIDGE, CLOUD_PORT, PODS},
    programs::Programs,
};
use crate::{
    Error, GROUP_LABEL, Result,
    aws::{Instance, REGION},
    process::Process,
};

const NAMESPACES: [&str; 6] = ["--net", "--mount", "--uts", "--ipc", "--pid", "--cgroup"];

/// The cgroup beneath which containerd puts a kubelet's containers.
const CONTAINERS: &str = "k8s.io";

/// A kubelet renews its Lease four times as often.
const LEASE_SECONDS: u32 = 12;

/// A machine that has power. Dropping it kills all that runs on it.
pub(super) struct Machine {
    process: Process,
    /// The machine's end of the bridge. Each boot has another, since the kernel removes the last in
    /// its own time.
    link: String,
}

impl Machine {
    /// Boots on the disk that the instance's last boot left in `lab`, if it has had one.
    pub(super) fn boot(instance: &Instance, programs: &Programs, lab: &Path) -> Result<Self> {
        let (name, link) = (instance.node_name(), format!("veth{:08x}", fastrand::u32(..)));
        let (folder, plugins) = (lab.join(&name), programs.debian.join("usr/lib/cni"));
        configure(instance, &folder, &plugins)?;
        let cgroups = Cgroups::named(&link)?;
        cgroups.create()?;
        // A machine has a fraction of a core. Starting containers would take all of that, and the
        // requests to the running ones would time out.
        cgroups.favour(CONTAINERS)?;

        let own = [programs.kubernetes.clone()].into_iter();
        let own = own.chain(["usr/bin", "usr/sbin"].map(|it| programs.debian.join(it)));
        let path = own.chain(["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from));
        let libraries = format!("usr/lib/{}-linux-gnu", env::consts::ARCH);
        let mut command = Process::command(Path::new("/bin/sh"));
        command
            .args(cgroups.join())
            .args(["unshare", "--fork", "--kill-child"])
            .args(NAMESPACES)
            .args(["/bin/sh", "-c", include_str!("boot.sh"), "boot"])
            .arg(format!("--node-ip={}", network::address_of(instance.number)))
            .arg(format!("--node-labels={}", labels(instance)))
            .current_dir(&folder)
            .env("PATH", env::join_paths(path).map_err(|it| Error::Setup(it.to_string()))?)
            .env("LD_LIBRARY_PATH", programs.debian.join(libraries))
            .envs([("CNI_PLUGINS", plugins), ("IMAGES", lab.join("images"))])
            .env("DISKS", lab.join("disks"))
            .envs([
                ("NAME", name),
                ("LINK", link.clone()),
                ("ADDRESS", network::address_of(instance.number)),
                ("PODS", network::pods_of(instance.number)),
                ("BRIDGE", BRIDGE.to_string()),
                ("CLOUD_PORT", CLOUD_PORT.to_string()),
            ]);
        Ok(Self { process: Process::spawn(&mut command, folder.join("boot.log"))?, link })
    }

    /// Fails if it has crashed.
    pub(super) fn check(&mut self) -> Result<()> {
        self.process.check()
    }

    /// Stops the kubelet. The containers run on until the power goes.
    pub(super) fn begin_shutdown(&self) -> Result<()> {
        // Our child is `unshare`. Its children are the watchdog and the machine's first process.
        let id = self.process.id();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
        for child in children.split_whitespace() {
            let status = fs::read_to_string(format!("/proc/{child}/status"))?;
            if status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
                && let Some(init) = child.parse().ok().and_then(Pid::from_raw)
            {
                kill_process(init, Signal::TERM).map_err(std::io::Error::from)?;
            }
        }
        Ok(())
    }

    /// The link goes first, or the kernel would close the machine's connections politely.
    pub(super) async fn cut_power(self) {
        // A machine that has only just started has no link yet.
        network::ip(&format!("link delete {}\n", self.link)).await.ok();
    }
}

fn labels(instance: &Instance) -> String {
    let Instance { group, image, zone, .. } = instance;
    format!(
        "{GROUP_LABEL}={group},image=v{},topology.kubernetes.io/region={REGION},\
         topology.kubernetes.io/zone={zone}",
        image.version
    )
}

fn configure(instance: &Instance, folder: &Path, plugins: &Path) -> Result<()> {
    let (cni, networks) = (folder.join("cni"), folder.join("networks"));
    if folder.exists() {
        return Ok(());
    }
    fs::create_dir_all(&cni)?;
    fs::create_dir_all(&networks)?;
    for plugin in ["ptp", "host-local"] {
        std::os::unix::fs::symlink(plugins.join(plugin), cni.join(plugin))?;
    }
    fs::write(cni.join("loopback"), include_str!("loopback.sh"))?;
    fs::set_permissions(cni.join("loopback"), Permissions::from_mode(0o755))?;
    for (path, content) in [
        (folder.join("containerd.toml"), containerd(&cni, &networks)),
        (folder.join("kubelet.json"), kubelet(instance).to_string()),
        (folder.join("kube-proxy.json"), kube_proxy(folder).to_string()),
        (networks.join("lab.conflist"), pod_network(instance).to_string()),
    ] {
        fs::write(path, content)?;
    }
    Ok(())
}

fn containerd(cni: &Path, networks: &Path) -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{}", conf_dir = "{}" }}
"#,
        cni.display(),
        networks.display(),
    )
}

fn kubelet(instance: &Instance) -> Value {
    let taint =
        (instance.group == GATEWAY).then(|| json!({ "key": GATEWAY, "effect": "NoSchedule" }));
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": instance.provider_id(),
        "registerWithTaints": Vec::from_iter(taint),
        "nodeLeaseDurationSeconds": LEASE_SECONDS,
        "clusterDNS": [BRIDGE],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        // Only the enclosure can reach the kubelet's port.
        "authentication": { "anonymous": { "enabled": true }, "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
        // The memory, the disk and the kernel are the host's, and not the kubelet's to manage.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": { "memory.available": "0%" },
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    })
}

fn kube_proxy(folder: &Path) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": { "kubeconfig": folder.with_file_name("kubeconfig") },
        "mode": "nftables",
        "clusterCIDR": PODS,
        // The size of the table is a setting of the host.
        "conntrack": { "maxPerCore": 0 },
        "oomScoreAdj": 0,
    })
}

fn pod_network(instance: &Instance) -> Value {
    let addresses = json!({
        "type": "host-local",
        "subnet": network::pods_of(instance.number),
        "routes": [{ "dst": "0.0.0.0/0" }],
    });
    json!({ "cniVersion": "1.0.0", "name": "lab", "plugins": [{ "type": "ptp", "ipam": addresses }] })
}
