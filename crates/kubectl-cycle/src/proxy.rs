//! Which proxy leads to the API server. The rules are kubectl's, and kube's differ: it has no
//! exception for loopback, takes `example.com` to cover no subdomain, and lets `NO_PROXY` overrule a
//! kubeconfig.

use std::{
    env,
    net::IpAddr,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use http::Uri;
use ipnet::IpNet;

/// `configured` is the cluster's `proxy-url` in the kubeconfig.
pub(crate) fn choose(configured: Option<&str>, server: &Uri) -> Result<Option<Uri>> {
    if let Some(url) = configured.filter(|url| !url.is_empty()) {
        return Ok(Some(url.parse().context("the kubeconfig's proxy-url is not a URL")?));
    }
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let is_direct = is_exempt(server, &variable("NO_PROXY").unwrap_or_default());
    let Some(proxy) = variable(name).filter(|_| !is_direct) else { return Ok(None) };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    Ok(Some(url.parse().with_context(|| format!("{name} is not a URL"))?))
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()]
        .into_iter()
        .find_map(|it| env::var(it).ok().filter(|it| !it.is_empty()))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port =
        server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let address = host.parse::<IpAddr>().ok();
    let covers = |entry: &str| {
        let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
        match address {
            _ if entry == "*" => true,
            Some(address) => {
                entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address))
                    || [entry, name]
                        .iter()
                        .any(|it| it.trim_matches(['[', ']']).parse() == Ok(address))
            }
            None => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
                Some(domain) => host.ends_with(&format!(".{domain}")),
                None => !name.is_empty() && format!(".{host}").ends_with(&format!(".{name}")),
            },
        }
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).any(covers)
}

/// kube loads no kubeconfig while `NO_PROXY` has an entry that it cannot read, such as the empty one
/// that `NO_PROXY=$NO_PROXY,host` leaves. kubectl passes over those. Safe code cannot change its own
/// environment, so this runs the program again without them, and returns how that ended.
pub(crate) fn rerun_if_no_proxy_is_untidy() -> Result<Option<ExitCode>> {
    let Some(list) = variable("NO_PROXY") else { return Ok(None) };
    let is_readable = |entry: &&str| {
        entry.parse::<IpNet>().is_ok()
            || entry.parse::<IpAddr>().is_ok()
            || entry.parse::<Uri>().is_ok_and(|uri| uri.host().is_some())
    };
    let entries = || list.split(',').map(str::trim);
    // kube knows the wildcard only by itself.
    let tidy = if entries().any(|entry| entry == "*") {
        "*".to_owned()
    } else {
        entries().filter(is_readable).collect::<Vec<_>>().join(",")
    };
    if tidy == list {
        return Ok(None);
    }
    let mut again = Command::new(env::current_exe()?);
    again.args(env::args_os().skip(1)).env_remove("no_proxy").env("NO_PROXY", tidy);
    let code = again.status().context("cannot run itself again")?.code();
    Ok(Some(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, Into::into)))
}
