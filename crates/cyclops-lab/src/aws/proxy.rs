//! An HTTPS proxy that leads every connection to the simulated AWS, for clients that cannot be given
//! another endpoint. It never connects to the host that a client names.

use std::{fs, net::Ipv4Addr, path::Path, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer},
};

use super::{Endpoint, REGION};
use crate::{Error, Result};

/// Returns the variables that make a client use the proxy, and trust it.
pub(crate) async fn start(
    aws: &Endpoint,
    folder: &Path,
    tasks: &mut JoinSet<()>,
) -> Result<[(&'static str, String); 2]> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let roots = folder.join(format!("proxy-{}.crt", address.port()));
    let (acceptor, upstream) = (acceptor(&roots)?, aws.url().replace("http://", ""));
    tasks.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            connections.spawn(tunnel(client, acceptor.clone(), upstream.clone()));
            while connections.try_join_next().is_some() {}
        }
    });
    Ok([
        ("HTTPS_PROXY", format!("http://{address}")),
        ("AWS_CA_BUNDLE", roots.display().to_string()),
    ])
}

/// Writes the certificate of its authority to `roots`.
fn acceptor(roots: &Path) -> Result<TlsAcceptor> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "cyclops-lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    fs::write(roots, authority.pem())?;
    let key = KeyPair::generate()?;
    let hosts = CertificateParams::new([format!("*.{REGION}.amazonaws.com")])?;
    let chain = vec![hosts.signed_by(&key, &authority)?.der().clone()];
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| Error::Setup(error.to_string()))?).into())
}

async fn tunnel(client: TcpStream, acceptor: TlsAcceptor, upstream: String) -> Result<()> {
    let mut head = BufReader::new(client).lines();
    while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let mut client = head.into_inner();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut client = acceptor.accept(client).await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(upstream).await?).await?;
    Ok(())
}
