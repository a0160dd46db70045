//! It reaches the API server by the way that the real kubectl takes.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use cyclops_lab::{ControlPlane, Result};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
};

/// Speaks HTTP's CONNECT and SOCKS5, and leads every client to `server`, whatever it asks for.
async fn tunnel(mut client: TcpStream, server: SocketAddr) -> std::io::Result<()> {
    let mut message = [0; 1024];
    let length = client.read(&mut message).await?;
    if message[..length].starts_with(b"CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        client.write_all(&[5, 0]).await?;
        assert!(client.read(&mut message).await? > 0);
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    }
    copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}

#[derive(Debug, PartialEq)]
enum Way {
    Proxied,
    Direct,
    /// It went around the proxy, to a name that only the proxy knows.
    Unreachable,
}

#[tokio::test]
async fn it_uses_a_proxy_exactly_where_kubectl_does() -> Result<()> {
    use Way::{Direct, Proxied, Unreachable};
    let plane = ControlPlane::start().await?;
    let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig())?)?;
    let url = config["clusters"][0]["cluster"]["server"].as_str().unwrap().to_owned();
    let server: SocketAddr = url.trim_start_matches("https://").parse().unwrap();
    let (listener, tunnels) =
        (TcpListener::bind("127.0.0.1:0").await?, Arc::new(AtomicUsize::new(0)));
    let (proxy, counter) = (listener.local_addr()?.to_string(), tunnels.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            counter.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(tunnel(client, server));
        }
    });

    // Neither is loopback by its spelling, and neither leads off this machine: a resolver refuses a
    // label of 64 characters unasked, and nothing listens on port 1.
    let (name, address) =
        (&*format!("https://{}.example.test:6443", "a".repeat(64)), "https://0.0.0.0:1");
    for (url, proxy_url, variables, expected) in [
        (&*url, "", "HTTPS_PROXY=http://PROXY", Direct),
        (&url, "http://PROXY", "NO_PROXY=*", Proxied),
        (&url, "socks5://PROXY", "", Proxied),
        (name, "", "HTTPS_PROXY=http://PROXY", Proxied),
        (name, "", "https_proxy=PROXY no_proxy=,ample.test,<local>,example.test:443,", Proxied),
        (name, "", "HTTPS_PROXY=socks5://PROXY", Proxied),
        (name, "", "HTTP_PROXY=http://PROXY", Unreachable),
        (name, "", "HTTPS_PROXY=http://PROXY NO_PROXY=other,Example.test", Unreachable),
        (name, "", "HTTPS_PROXY=http://PROXY NO_PROXY=*.example.test:6443", Unreachable),
        (name, "", "HTTPS_PROXY=http://PROXY NO_PROXY=other,*", Unreachable),
        (address, "", "HTTPS_PROXY=http://PROXY NO_PROXY=10.0.0.0/8,0.0.0.0:2", Proxied),
        (address, "", "HTTPS_PROXY=http://PROXY NO_PROXY=0.0.0.0/8", Unreachable),
        (address, "", "HTTPS_PROXY=http://PROXY NO_PROXY=0.0.0.0:1", Unreachable),
    ] {
        let (cluster, path) =
            (&mut config["clusters"][0]["cluster"], plane.folder().join("proxied"));
        cluster["server"] = url.into();
        cluster["proxy-url"] = proxy_url.replace("PROXY", &proxy).into();
        cluster["tls-server-name"] = server.ip().to_string().into();
        fs::write(&path, config.to_string())?;
        let way = async |program: &Path, args: &[&str]| {
            let variables = variables.split_whitespace().filter_map(|it| it.split_once('='));
            let variables = variables.map(|(name, value)| (name, value.replace("PROXY", &proxy)));
            let mut command = Command::new(program);
            command.args(args).env_clear().env("KUBECONFIG", &path).envs(variables);
            let output = command.current_dir(plane.folder()).output().await.unwrap();
            match (output.status.success(), tunnels.swap(0, Ordering::SeqCst)) {
                (true, 0) => Direct,
                (true, _) => Proxied,
                (false, 0) => Unreachable,
                (false, _) => panic!("{variables:?}: {output:?}", variables = command.as_std()),
            }
        };
        let case = format!("{url} {proxy_url} {variables}");
        assert_eq!(way(&plane.kubectl_path(), &["get", "--raw=/readyz"]).await, expected, "{case}");
        assert_eq!(
            way(Path::new(crate::support::BINARY), &["can-revert"]).await,
            expected,
            "{case}"
        );
    }
    Ok(())
}
