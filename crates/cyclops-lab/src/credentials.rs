//! The keys, tokens and kubeconfigs of one control plane.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{NAMESPACE, Result, real::network::API_SERVICE};

/// The chart's service account. It has no right but those that the chart grants.
pub(crate) const OPERATOR: &str = "system:serviceaccount:kube-system:cyclops";
pub(crate) const OPERATOR_KUBECONFIG: &str = "operator-kubeconfig";

pub(crate) fn write(folder: &Path, api_server: SocketAddr) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "cyclops-lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (server_key, accounts_key) = (KeyPair::generate()?, KeyPair::generate()?);
    let server = CertificateParams::new([api_server.ip().to_string(), API_SERVICE.to_string()])?
        .signed_by(&server_key, &authority)?;

    let kubeconfig = |token: &str, namespace: &str| {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab", "namespace": namespace } }],
            "users": [{ "name": "lab", "user": { "token": token } }],
            "clusters": [{
                "name": "lab",
                "cluster": { "server": format!("https://{api_server}"), "certificate-authority": folder.join("ca.crt") },
            }],
        });
        format!("{config:#}")
    };
    let (admin, operator) = (token()?, token()?);
    let tokens = format!("{admin},admin,admin,system:masters\n{operator},{OPERATOR},cyclops\n");
    fs::set_permissions(folder, PermissionsExt::from_mode(0o700))?;
    for (name, content) in [
        ("ca.crt", authority.pem()),
        ("server.crt", server.pem()),
        ("server.key", server_key.serialize_pem()),
        ("accounts.key", accounts_key.serialize_pem()),
        ("accounts.pub", accounts_key.public_key_pem()),
        ("tokens.csv", tokens),
        ("kubeconfig", kubeconfig(&admin, "default")),
        (OPERATOR_KUBECONFIG, kubeconfig(&operator, NAMESPACE)),
    ] {
        fs::write(folder.join(name), content)?;
    }
    Ok(())
}

/// Other users of the machine can reach the port, so it comes from a real key's entropy.
fn token() -> Result<String> {
    Ok(hex::encode(Sha256::digest(KeyPair::generate()?.serialize_der())))
}
