//! The Kubernetes, etcd and Helm projects' own release downloads, checked against their checksums.

use std::{
    fs::{self, Permissions},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};

use super::{
    ARCHITECTURE, ETCD_VERSION, HELM_VERSION, INSTALL_LIMIT, KUBERNETES_PROGRAMS,
    KUBERNETES_VERSION,
};
use crate::{Error, Result};

pub(super) struct Releases {
    kubernetes: String,
    etcd: String,
    helm: String,
}

impl Releases {
    pub(super) fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
        }
    }

    pub(super) async fn download(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        for program in KUBERNETES_PROGRAMS {
            let url = format!(
                "{}/v{KUBERNETES_VERSION}/bin/linux/{ARCHITECTURE}/{program}",
                self.kubernetes
            );
            let checksum = get(&format!("{url}.sha256")).await?;
            install(
                &folder.join(program),
                &get_checked(&url, &String::from_utf8_lossy(&checksum)).await?,
            )?;
        }

        self.download_etcd(ETCD_VERSION, folder).await?;
        self.download_helm(HELM_VERSION, folder).await
    }

    pub(super) async fn download_helm(&self, version: &str, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let url = format!("{}/helm-v{version}-linux-{ARCHITECTURE}.tar.gz", self.helm);
        let checksum = get(&format!("{url}.sha256sum")).await?;
        let archive = get_checked(&url, &String::from_utf8_lossy(&checksum)).await?;
        unpack(&archive, Path::new(&format!("linux-{ARCHITECTURE}/helm")), &folder.join("helm"))
    }

    pub(super) async fn download_etcd(&self, version: &str, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let release = format!("{}/v{version}", self.etcd);
        let name = format!("etcd-v{version}-linux-{ARCHITECTURE}");
        let file = format!("{name}.tar.gz");
        let checksums =
            String::from_utf8_lossy(&get(&format!("{release}/SHA256SUMS")).await?).into_owned();
        let checksum =
            checksums.lines().find(|line| line.trim_end().ends_with(&file)).unwrap_or_default();
        let archive = get_checked(&format!("{release}/{file}"), checksum).await?;
        ["etcd", "etcdctl"].into_iter().try_for_each(|program| {
            unpack(&archive, &Path::new(&name).join(program), &folder.join(program))
        })
    }
}

fn unpack(archive: &[u8], member: &Path, to: &Path) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            let mut program = Vec::new();
            entry.read_to_end(&mut program)?;
            return install(to, &program);
        }
    }
    Err(Error::Setup(format!("the archive has no {}", member.display())))
}

async fn get(url: &str) -> Result<Vec<u8>> {
    let response =
        reqwest::Client::builder().timeout(INSTALL_LIMIT).build()?.get(url).send().await?;
    Ok(response.error_for_status()?.bytes().await?.into())
}

async fn get_checked(url: &str, checksum_line: &str) -> Result<Vec<u8>> {
    let bytes = get(url).await?;
    let (found, expected) =
        (hex::encode(Sha256::digest(&bytes)), checksum_line.split_whitespace().next());
    if Some(found.as_str()) != expected {
        let expected = expected.unwrap_or("none");
        return Err(Error::Setup(format!(
            "{url} has the checksum {found}, but its project publishes {expected}"
        )));
    }
    Ok(bytes)
}

fn install(path: &Path, program: &[u8]) -> Result<()> {
    fs::write(path, program)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use axum::http::{StatusCode, Uri};
    use flate2::{Compression, write::GzEncoder};
    use tokio::net::TcpListener;

    use super::*;

    /// Lays files out as the two projects do. Each program's content is its name.
    async fn serve_releases(corrupt: &str) -> Releases {
        let checksum = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
        let mut files = BTreeMap::<String, Vec<u8>>::new();
        for program in KUBERNETES_PROGRAMS {
            let path = format!("/k8s/v1.34.3/bin/linux/{ARCHITECTURE}/{program}");
            files.insert(format!("{path}.sha256"), checksum(program.as_bytes()).into());
            files.insert(path, program.into());
        }
        let name = format!("etcd-v3.4.16-linux-{ARCHITECTURE}");
        let pack = |folder: &str, programs: [&str; 2]| {
            let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
            for program in programs {
                let mut header = tar::Header::new_gnu();
                header.set_size(program.len() as u64);
                archive
                    .append_data(&mut header, format!("{folder}/{program}"), program.as_bytes())
                    .unwrap();
            }
            archive.into_inner().unwrap().finish().unwrap()
        };
        let path = format!("/helm/helm-v3.19.0-linux-{ARCHITECTURE}.tar.gz");
        let archive = pack(&format!("linux-{ARCHITECTURE}"), ["LICENSE", "helm"]);
        files.insert(format!("{path}.sha256sum"), checksum(&archive).into());
        files.insert(path, archive);
        let archive = pack(&name, ["etcdctl", "etcd"]);
        let checksums =
            format!("{}  other.zip\n{}  {name}.tar.gz\n", checksum(b""), checksum(&archive));
        files.insert("/etcd/v3.4.16/SHA256SUMS".into(), checksums.into());
        files.insert(format!("/etcd/v3.4.16/{name}.tar.gz"), archive);
        files
            .iter_mut()
            .filter(|(path, _)| path.ends_with(corrupt))
            .for_each(|(_, bytes)| bytes.push(0));

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let serve = move |uri: Uri| {
            std::future::ready(files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND))
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        Releases {
            kubernetes: format!("http://{address}/k8s"),
            etcd: format!("http://{address}/etcd"),
            helm: format!("http://{address}/helm"),
        }
    }

    #[tokio::test]
    async fn every_program_is_installed_and_executable() {
        let folder = tempfile::tempdir().unwrap();
        serve_releases("nothing").await.download(folder.path()).await.unwrap();
        for program in KUBERNETES_PROGRAMS.into_iter().chain(["etcd", "helm"]) {
            let path = folder.path().join(program);
            assert_eq!(fs::read_to_string(&path).unwrap(), program);
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o111, 0o111);
        }
    }

    #[tokio::test]
    async fn a_download_that_fails_its_checksum_is_not_installed() {
        for (corrupt, program) in [("kube-scheduler", "kube-scheduler"), (".tar.gz", "etcd")] {
            let folder = tempfile::tempdir().unwrap();
            let error = serve_releases(corrupt).await.download(folder.path()).await.unwrap_err();
            assert!(error.to_string().contains(&format!("{corrupt} has the checksum")), "{error}");
            assert!(!folder.path().join(program).exists());
        }
    }
}
