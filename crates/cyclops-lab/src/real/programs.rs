//! The programs of real machines and of their images: fetched once, unpacked, and never installed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Error, Result,
    binaries::{self, INSTALL_LIMIT, KUBERNETES_VERSION, cached, install_from_conda_forge},
    process::output_of,
};

const COREDNS_VERSION: &str = "1.8.4";

/// The version of etcd that Debian 13 has.
pub const ETCD_VERSION: &str = "3.5.16";

/// A node's Debian 12 packages, with the libraries that a minimal host lacks.
const NODE_PACKAGES: &[&str] = &[
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "libbsd0",
    "libedit2",
    "libjansson4",
    "libmnl0",
    "libnftables1",
    "libnftnl11",
    "libpython3.11-minimal",
    "libpython3.11-stdlib",
    "libxtables12",
    "nftables",
    "python3.11-minimal",
    "runc",
];

#[derive(Clone)]
pub struct Programs {
    /// Holds `kubelet`, `kube-proxy` and `coredns`.
    pub(super) kubernetes: PathBuf,
    /// The root of the unpacked [`NODE_PACKAGES`].
    pub(super) debian: PathBuf,
    /// Holds `etcd`, `etcdctl` and `etcdutl`.
    pub(super) etcd: PathBuf,
}

impl Programs {
    /// An enclosure has no route out, so call this before entering one too.
    pub async fn fetch() -> Result<Self> {
        binaries::folder().await?;
        let name = format!("node-{KUBERNETES_VERSION}-coredns-{COREDNS_VERSION}");
        let packages =
            [format!("kubernetes-node={KUBERNETES_VERSION}"), format!("coredns={COREDNS_VERSION}")];
        let kubernetes = cached(&name, async |prefix| {
            install_from_conda_forge(Path::new("micromamba"), prefix, &packages).await
        })
        .await?;
        let debian = unpacked("debian-12-node", "bookworm", NODE_PACKAGES).await?;
        Ok(Self { kubernetes: kubernetes.join("bin"), debian, etcd: Self::fetch_etcd().await? })
    }

    pub(crate) async fn fetch_etcd() -> Result<PathBuf> {
        let root = unpacked("debian-13-etcd", "trixie", &["etcd-client", "etcd-server"]).await?;
        Ok(root.join("usr/bin"))
    }
}

async fn unpacked(name: &str, suite: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(name, async |root| {
        // apt keeps its lists here, and runs none of the host's hooks.
        let state = tempfile::tempdir()?;
        let at = state.path().display();
        fs::create_dir_all(state.path().join("lists/partial"))?;
        let keyring = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]";
        let source = format!("deb {keyring} {} {suite} main\n", debian_mirror().await?);
        fs::write(state.path().join("sources.list"), source)?;
        let config = format!(
            r#"Dir::Etc::SourceList "{at}/sources.list";
Dir::Etc::SourceParts "{at}/none";
Dir::State::Lists "{at}/lists";
Dir::Cache "{at}";
#clear APT::Update;
"#
        );
        fs::write(state.path().join("apt.conf"), config)?;
        let apt =
            [format!("--chdir={at}"), "apt-get".into(), format!("--config-file={at}/apt.conf")];
        for command in [&["update", "--error-on=any"], &[&["download"], packages].concat()[..]] {
            let args = apt.iter().map(String::as_str).chain(command.iter().copied());
            output_of("env", args, "", INSTALL_LIMIT).await?;
        }
        for entry in fs::read_dir(state.path())? {
            let package = entry?.path();
            if package.extension().is_some_and(|extension| extension == "deb") {
                let args = [Path::new("--extract"), &package, root];
                output_of("dpkg-deb", args, "", INSTALL_LIMIT).await?;
            }
        }
        Ok(())
    })
    .await
}

/// The mirror that the host's apt uses.
async fn debian_mirror() -> Result<String> {
    let args = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
    let mirrors = output_of("apt-get", args, "", INSTALL_LIMIT).await?;
    mirrors.lines().next().map(str::to_owned).ok_or_else(|| {
        Error::Setup(
            "apt knows no Debian mirror. Real nodes need Debian 12 or later, after `apt-get update`"
                .into(),
        )
    })
}
