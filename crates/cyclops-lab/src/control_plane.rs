//! etcd, the API server, the controller manager and the scheduler, on loopback.

use std::{
    fs,
    net::SocketAddr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, Config, api::PostParams, config::Kubeconfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    Error, Result, binaries, eventually,
    process::{Process, free_address, output_of},
};

/// Each takes about 450 MiB, and a whole core while it starts.
static AT_ONCE: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(2, NonZeroUsize::get).clamp(2, 4))
});

const CALL_LIMIT: Duration = Duration::from_mins(5);

pub struct ControlPlane {
    // Dropped in this order: the processes end before their folder is removed.
    controllers: Vec<Process>,
    api_server: Option<Process>,
    etcd: Process,
    client: Client,
    addresses: Addresses,
    programs: PathBuf,
    folder: TempDir,
    _turn: Option<SemaphorePermit<'static>>,
}

#[derive(Clone, Copy)]
struct Addresses {
    etcd: SocketAddr,
    api_server: SocketAddr,
}

impl ControlPlane {
    /// Starts etcd and the API server, and installs our definitions.
    pub async fn start() -> Result<Self> {
        let plane = Self::start_bare().await?;
        plane.install_crds(cyclops_api::crds()).await?;
        Ok(plane)
    }

    /// The same without any definition.
    pub async fn start_bare() -> Result<Self> {
        let programs = binaries::folder().await?;
        let turn = AT_ONCE.acquire().await.ok();
        let folder = tempfile::Builder::new().prefix("cyclops-lab-").tempdir()?;
        let addresses = Addresses { etcd: free_address()?, api_server: free_address()? };
        write_credentials(folder.path(), addresses.api_server)?;

        let (client_url, peer_url) =
            (format!("http://{}", addresses.etcd), format!("http://{}", free_address()?));
        let mut etcd = Process::command(&programs.join("etcd"));
        etcd.current_dir(folder.path()).env("ETCD_UNSUPPORTED_ARCH", "arm64").args([
            "--unsafe-no-fsync",
            "--data-dir=etcd",
            &format!("--listen-client-urls={client_url}"),
            &format!("--advertise-client-urls={client_url}"),
            &format!("--listen-peer-urls={peer_url}"),
            &format!("--initial-advertise-peer-urls={peer_url}"),
            &format!("--initial-cluster=default={peer_url}"),
        ]);
        let mut plane = Self {
            controllers: Vec::new(),
            api_server: None,
            etcd: Process::spawn(&mut etcd, folder.path().join("etcd.log"))?,
            client: connect(&folder.path().join("kubeconfig")).await?,
            addresses,
            programs,
            folder,
            _turn: turn,
        };
        plane.restart_api_server().await?;
        Ok(plane)
    }

    /// Kills the API server if it runs, and returns once a new one is ready.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server = None;
        let Addresses { etcd, api_server } = self.addresses;
        let mut process = self.spawn(
            "kube-apiserver",
            &[
                &format!("--etcd-servers=http://{etcd}"),
                &format!("--bind-address={}", api_server.ip()),
                &format!("--advertise-address={}", api_server.ip()),
                &format!("--secure-port={}", api_server.port()),
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                "--service-cluster-ip-range=127.127.0.0/16",
                "--endpoint-reconciler-type=none",
                "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
            ],
        )?;
        eventually("the API server to be ready", async || {
            self.etcd.check()?;
            process.check()?;
            let request = axum::http::Request::get("/readyz").body(Vec::new()).unwrap_or_default();
            Ok(self.client.request_text(request).await.ok())
        })
        .await?;
        self.api_server = Some(process);
        Ok(())
    }

    /// Starts the controller manager and the scheduler. The machines stand in for the one
    /// controller that is left out, which would wait for real kubelets' heartbeats.
    pub(crate) fn start_controllers(&mut self) -> Result<()> {
        let common = [
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ];
        let manager = [&common[..], &["--controllers=*,-node-lifecycle-controller"]].concat();
        self.controllers = vec![
            self.spawn("kube-controller-manager", &manager)?,
            self.spawn("kube-scheduler", &common)?,
        ];
        Ok(())
    }

    pub(crate) fn check(&mut self) -> Result<()> {
        self.controllers
            .iter_mut()
            .chain(&mut self.api_server)
            .chain([&mut self.etcd])
            .try_for_each(Process::check)
    }

    fn spawn(&self, program: &str, args: &[&str]) -> Result<Process> {
        let mut command = Process::command(&self.programs.join(program));
        Process::spawn(
            command.current_dir(self.folder()).args(args),
            self.folder().join(format!("{program}.log")),
        )
    }

    pub async fn install_crds(&self, definitions: Vec<CustomResourceDefinition>) -> Result<()> {
        let api = Api::<CustomResourceDefinition>::all(self.client());
        for definition in &definitions {
            api.create(&PostParams::default(), definition).await?;
        }
        for CustomResourceDefinition { spec, .. } in definitions {
            eventually(&format!("{} to be served", spec.names.plural), async || {
                let versions =
                    spec.versions.iter().map(|version| format!("{}/{}", spec.group, version.name));
                let served = self
                    .client
                    .list_api_group_resources(&versions.take(1).collect::<String>())
                    .await;
                Ok(served.ok().filter(|served| {
                    served.resources.iter().any(|resource| resource.name == spec.names.plural)
                }))
            })
            .await?;
        }
        Ok(())
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Holds the credentials and the logs, and goes when the control plane does.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    pub fn kubectl_path(&self) -> PathBuf {
        self.programs.join("kubectl")
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.kubectl_with_input(args, "").await
    }

    pub async fn kubectl_with_input(&self, args: &[&str], input: &str) -> Result<String> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        let cache = format!("--cache-dir={}", self.folder().join("kubectl").display());
        output_of(self.kubectl_path(), [&[&*kubeconfig, &cache], args].concat(), input, CALL_LIMIT)
            .await
    }

    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) });
        self.kubectl_with_input(&["apply", "--server-side", "--filename=-"], &list.to_string())
            .await
            .map(drop)
    }
}

async fn connect(kubeconfig: &Path) -> Result<Client> {
    let read = async {
        Config::from_custom_kubeconfig(
            Kubeconfig::read_from(kubeconfig)?,
            &kube::config::KubeConfigOptions::default(),
        )
        .await
    };
    let mut config = read
        .await
        .map_err(|error| Error::Setup(format!("the lab's kubeconfig is unusable: {error}")))?;
    config.default_retry = false;
    config.proxy_url = None;
    config.read_timeout = Some(CALL_LIMIT);
    Ok(config.try_into()?)
}

fn write_credentials(folder: &Path, api_server: SocketAddr) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "cyclops-lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (server_key, accounts_key) = (KeyPair::generate()?, KeyPair::generate()?);
    let server = CertificateParams::new([api_server.ip().to_string()])?
        .signed_by(&server_key, &authority)?;

    // Other users of the machine can reach the port, so the token comes from a real key's entropy.
    let token =
        hex::encode(<sha2::Sha256 as sha2::Digest>::digest(KeyPair::generate()?.serialize_der()));
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "admin" } }],
        "users": [{ "name": "admin", "user": { "token": token } }],
        "clusters": [{
            "name": "lab",
            "cluster": { "server": format!("https://{api_server}"), "certificate-authority": folder.join("ca.crt") },
        }],
    });
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    for (name, content) in [
        ("ca.crt", authority.pem()),
        ("server.crt", server.pem()),
        ("server.key", server_key.serialize_pem()),
        ("accounts.key", accounts_key.serialize_pem()),
        ("accounts.pub", accounts_key.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
        ("kubeconfig", format!("{kubeconfig:#}")),
    ] {
        fs::write(folder.join(name), content)?;
    }
    Ok(())
}
