//! What a member's pod and claim look like.

mod placement;
mod restore;

use cyclops_api::etcd::v1beta2::{PodPolicy, SnapshotOperation, TLSPolicy, keys};
use serde_json::{Value, json};

use super::{
    Location, MemberPod,
    fixtures::{MEMBER_LABEL, owned},
    roster::Roster,
    version::Version,
};
use crate::{Timestamp, json::JsonExt, model::Etcd, text};

pub const CLIENT_PORT: u16 = 2379;
pub(super) const PEER_PORT: u16 = 2380;
const METRICS_PORT: u16 = 2381;

pub(super) const CONTAINER: &str = "etcd";
const VOLUME: &str = "/var/etcd";
const DATA: &str = "/var/etcd/data";

const PEER_TLS: &str = "/etc/etcdtls/member/peer-tls";
const SERVER_TLS: &str = "/etc/etcdtls/member/server-tls";
const OPERATOR_TLS: &str = "/etc/etcdtls/operator/etcd-tls";

/// The one that distroless images call `nonroot`.
const USER: i64 = 65532;

/// They keep a member that comes back from forcing an election. As variables, they are passed over by
/// an etcd that is too old for them, and are there once its image is changed.
const QUIET_RETURN: [(&str, &str); 2] =
    [("ETCD_PRE_VOTE", "true"), ("ETCD_INITIAL_ELECTION_TICK_ADVANCE", "false")];

const AWAIT_DNS: &str = r#"tries=0
until nslookup "$HOST"; do
  tries=$((tries + 1))
  [ "$tries" = "$LIMIT" ] && exit 1
  sleep 1
done"#;

/// Where a member's first data comes from.
pub(super) enum Origin<'a> {
    Nothing,
    Peers,
    /// It has had a pod before, on this node.
    Own {
        node: Option<&'a str>,
    },
    Snapshot {
        location: &'a Location,
        restore: &'a SnapshotOperation,
        fetch_image: &'a str,
    },
}

pub(super) struct Blueprint<'a> {
    cluster: &'a Etcd,
    policy: PodPolicy,
    tls: TLSPolicy,
    pub(super) version: String,
    revision: String,
}

/// The name by which the member of this name is reached.
pub fn host_of(cluster: &Etcd, member: &str) -> String {
    let domain = cluster.object.spec.pod.as_ref().and_then(|pod| pod.cluster_domain.as_deref());
    format!(
        "{member}.{}.{}.svc{}",
        cluster.meta.name,
        cluster.namespace,
        domain.unwrap_or_default()
    )
}

impl<'a> Blueprint<'a> {
    pub(super) fn new(cluster: &'a Etcd, version: &str) -> Self {
        let spec = &cluster.object.spec;
        let (policy, tls) =
            (spec.pod.clone().unwrap_or_default(), spec.tls.clone().unwrap_or_default());
        // A claim cannot be changed, so its spec reaches only new members.
        let mut effective = policy.clone();
        (effective.pv, effective.persistent_volume_claim_spec) = (None, None);
        effective.unknown_fields = cyclops_api::FreeMap::default();
        let mut parts = json!([
            effective,
            tls,
            policy.persistent_volume_claim_spec.is_some(),
            cluster.object.repository(),
            cluster.annotation(keys::RESTART),
        ]);
        parts.sort_all_objects();
        Self {
            cluster,
            policy,
            tls,
            version: version.to_owned(),
            revision: text::digest(&parts.to_string()),
        }
    }

    pub(super) fn is_self_hosted(&self) -> bool {
        self.cluster.object.spec.self_hosted.is_some()
    }

    pub(super) fn image(&self) -> String {
        format!("{}:v{}", self.cluster.object.repository(), self.version)
    }

    pub(super) fn is_followed_by(&self, pod: &MemberPod) -> bool {
        pod.version == self.version && !self.needs_new_pod(pod)
    }

    /// A pod of CoreOS's operator is left alone until it must change anyway.
    pub(super) fn needs_new_pod(&self, pod: &MemberPod) -> bool {
        match &pod.revision {
            Some(revision) => *revision != self.revision,
            None => pod.version != self.version || self.cluster.annotation(keys::RESTART).is_some(),
        }
    }

    pub(super) fn new_name(&self, now: Timestamp) -> String {
        let digest = text::digest(&format!("{} {now}", self.cluster.meta.uid));
        format!("{}-{digest:.10}", self.cluster.meta.name)
    }

    pub(super) fn peer_url(&self, member: &str) -> String {
        url(self.tls.peer_secret(), &host_of(self.cluster, member), PEER_PORT)
    }

    /// Those that do not depend on the other members.
    pub(super) fn member_flags(&self, name: &str) -> Vec<String> {
        let (peer, server) = (self.tls.peer_secret(), self.tls.server_secret());
        let mut flags = vec![
            format!("--name={name}"),
            format!("--data-dir={DATA}"),
            format!("--initial-advertise-peer-urls={}", self.peer_url(name)),
            format!("--listen-peer-urls={}", url(peer, "0.0.0.0", PEER_PORT)),
            format!(
                "--advertise-client-urls={}",
                url(server, &host_of(self.cluster, name), CLIENT_PORT)
            ),
            format!("--listen-client-urls={}", url(server, "0.0.0.0", CLIENT_PORT)),
        ];
        if Version::read(&self.version).has_metrics_port() {
            flags.push(format!("--listen-metrics-urls={}", url(None, "0.0.0.0", METRICS_PORT)));
        }
        for (secret, side, folder, file) in
            [(peer, "peer-", PEER_TLS, "peer"), (server, "", SERVER_TLS, "server")]
        {
            flags.extend(secret.into_iter().flat_map(|_| {
                [
                    format!("--{side}client-cert-auth=true"),
                    format!("--{side}trusted-ca-file={folder}/{file}-ca.crt"),
                    format!("--{side}cert-file={folder}/{file}.crt"),
                    format!("--{side}key-file={folder}/{file}.key"),
                ]
            }));
        }
        flags
    }

    /// Only a first member is `new`. With any other state, etcd refuses to start a member that has
    /// run before on an empty disk.
    fn bootstrap_flags(&self, name: &str, origin: &Origin<'_>, roster: &Roster<'_>) -> Vec<String> {
        let own = format!("{name}={}", self.peer_url(name));
        if matches!(origin, Origin::Nothing | Origin::Snapshot { .. }) {
            return vec![
                format!("--initial-cluster={own}"),
                format!("--initial-cluster-token={name}"),
            ];
        }
        let others = roster.members.iter().filter(|it| it.name() != name).flat_map(|member| {
            member.status.peer_urls.iter().map(|url| format!("{}={url}", member.name()))
        });
        vec![format!("--initial-cluster={}", others.chain([own]).collect::<Vec<_>>().join(","))]
    }

    /// Its claim, if it is to get one, and its pod.
    pub(super) fn member(
        &self,
        name: &str,
        origin: &Origin<'_>,
        roster: &Roster<'_>,
        avoid: &[&str],
    ) -> Vec<Value> {
        let is_revived = matches!(origin, Origin::Own { .. });
        let claim = self
            .policy
            .persistent_volume_claim_spec
            .as_ref()
            .filter(|_| !is_revived && !self.is_self_hosted());
        let mut data = if self.is_self_hosted() {
            let path = format!("{VOLUME}/{}-{name}", self.cluster.namespace);
            json!({ "hostPath": { "path": path, "type": "DirectoryOrCreate" } })
        } else if is_revived || claim.is_some() {
            json!({ "persistentVolumeClaim": { "claimName": name } })
        } else {
            json!({ "emptyDir": {} })
        };
        *data.field("name") = "etcd-data".into();
        let secrets = self
            .secrets()
            .map(|(name, secret, _)| json!({ "name": name, "secret": { "secretName": secret } }));

        let bootstrap = self.bootstrap_flags(name, origin, roster);
        let mut first = vec![self.await_dns(name)];
        first.extend(self.restore(name, origin, &bootstrap));
        let mut spec = json!({
            "hostname": name,
            "subdomain": self.cluster.meta.name,
            "restartPolicy": "Always",
            "automountServiceAccountToken": self.policy.automount_service_account_token.unwrap_or(false),
            // A Service named etcd would set variables that etcd takes for its own.
            "enableServiceLinks": false,
            "securityContext": self.security_context(),
            "initContainers": first,
            "containers": [self.etcd(name, origin, bootstrap)],
            "volumes": std::iter::once(data).chain(secrets).collect::<Value>(),
        });
        self.place(&mut spec, origin, avoid);

        let claim = claim
            .map(|spec| owned(self.cluster, ("v1", "PersistentVolumeClaim"), name, json!(spec)));
        claim.into_iter().chain([self.pod(name, spec)]).collect()
    }

    fn pod(&self, name: &str, spec: Value) -> Value {
        let mut pod = owned(self.cluster, ("v1", "Pod"), name, spec);
        let metadata = pod.field("metadata");
        for (key, value) in &self.policy.labels {
            *metadata.field("labels").field(key) = value.as_str().into();
        }
        *metadata.field("labels").field(MEMBER_LABEL) = name.into();
        *metadata.field("annotations") = json!(self.policy.annotations);
        *metadata.field("annotations").field(keys::VERSION) = self.version.as_str().into();
        *metadata.field("annotations").field(keys::REVISION) = self.revision.as_str().into();
        if self.is_self_hosted() {
            *metadata.field("annotations").field("checkpointer.alpha.coreos.com/checkpoint") =
                "true".into();
        }
        pod
    }

    /// Each with the name of its volume before it, and its path after.
    fn secrets(&self) -> impl Iterator<Item = (&'static str, &str, &'static str)> {
        let all = [
            ("member-peer-tls", self.tls.peer_secret(), PEER_TLS),
            ("member-server-tls", self.tls.server_secret(), SERVER_TLS),
            ("etcd-client-tls", self.tls.operator_secret(), OPERATOR_TLS),
        ];
        all.into_iter().filter_map(|(volume, secret, path)| Some((volume, secret?, path)))
    }

    /// The spec's, with what the restricted level needs wherever that is silent.
    fn security_context(&self) -> Value {
        let mut context = self.policy.security_context.clone().unwrap_or_default();
        // The kubelet makes a host's folder for root alone.
        let user = *context.run_as_user.get_or_insert(if self.is_self_hosted() { 0 } else { USER });
        context.run_as_non_root.get_or_insert(user != 0);
        context.fs_group.get_or_insert(user);
        context.seccomp_profile.get_or_insert_with(|| k8s_openapi::api::core::v1::SeccompProfile {
            type_: "RuntimeDefault".to_owned(),
            localhost_profile: None,
        });
        json!(context)
    }

    fn container(&self, name: &str, image: &str, command: &[impl serde::Serialize]) -> Value {
        json!({
            "name": name,
            "image": image,
            "command": command,
            "resources": self.policy.resources,
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
            "volumeMounts": [{ "name": "etcd-data", "mountPath": VOLUME }],
        })
    }

    /// Users' text reaches the script only as variables.
    fn script(&self, name: &str, image: &str, script: &str, variables: &[(&str, &str)]) -> Value {
        let mut container = self.container(name, image, &["/bin/sh", "-c", script]);
        *container.field("env") =
            variables.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        container
    }

    fn await_dns(&self, name: &str) -> Value {
        let (host, limit) = (
            host_of(self.cluster, name),
            self.policy.dns_timeout_in_second.unwrap_or(0).to_string(),
        );
        self.script(
            "check-dns",
            self.policy.init_image(),
            AWAIT_DNS,
            &[("HOST", &host), ("LIMIT", &limit)],
        )
    }

    /// It has no liveness probe: a member that lacks a quorum is not helped by a restart.
    fn etcd(&self, name: &str, origin: &Origin<'_>, bootstrap: Vec<String>) -> Value {
        let state = if matches!(origin, Origin::Nothing) { "new" } else { "existing" };
        let (program, state) =
            ("/usr/local/bin/etcd".to_owned(), format!("--initial-cluster-state={state}"));
        let command = [vec![program], self.member_flags(name), bootstrap, vec![state]].concat();
        let mut container = self.container(CONTAINER, &self.image(), &command);
        let own = &self.policy.etcd_env;
        let defaults = (QUIET_RETURN.iter())
            .filter(|(name, _)| own.iter().all(|it| it.name != *name))
            .map(|(name, value)| json!({ "name": name, "value": value }));
        *container.field("env") = own.iter().map(|it| json!(it)).chain(defaults).collect();
        *container.field("readinessProbe") = if Version::read(&self.version).has_metrics_port() {
            json!({ "httpGet": { "path": "/health?exclude=NOSPACE", "port": METRICS_PORT }, "periodSeconds": 5, "timeoutSeconds": 5 })
        } else {
            json!({ "tcpSocket": { "port": CLIENT_PORT }, "periodSeconds": 5 })
        };
        if self.is_self_hosted() {
            if let Some(path) = container.pointer_mut("/volumeMounts/0/mountPath") {
                *path = DATA.into();
            }
        } else {
            *container.field("ports") = json!([
                { "name": "client", "containerPort": CLIENT_PORT },
                { "name": "server", "containerPort": PEER_PORT },
            ]);
        }
        if let Value::Array(mounts) = container.field("volumeMounts") {
            mounts.extend(self.secrets().map(
                |(name, _, path)| json!({ "name": name, "mountPath": path, "readOnly": true }),
            ));
        }
        container
    }
}

fn url(secret: Option<&str>, host: &str, port: u16) -> String {
    format!("{}://{host}:{port}", if secret.is_some() { "https" } else { "http" })
}
