use schemars::{Schema, transform::Transform};

use crate::{
    validation::{Check, Field},
    wire::{apply, null, object, schema},
};

const TOGETHER: &str = "operatorSecret and member.serverSecret go together: set both or neither";

/// How a cluster's traffic is encrypted.
#[apply(object)]
#[schemars(transform = schema::refuses("Static", "object", "write static"))]
pub struct TLSPolicy {
    /// Certificates that you provide in Secrets.
    pub r#static: Option<StaticTLS>,
}

/// The Secrets that hold a cluster's certificates. Each side that has one demands client
/// certificates too.
#[apply(object)]
#[schemars(transform = schema::rule(
    "(self.?operatorSecret.orValue('') == '') == (self.?member.?serverSecret.orValue('') == '')",
    TOGETHER,
))]
#[schemars(transform = schema::refuses("Member", "object", "write member"))]
#[schemars(transform = schema::refuses("OperatorSecret", "string", "write operatorSecret"))]
pub struct StaticTLS {
    /// The members' certificates.
    pub member: Option<MemberSecret>,
    /// The Secret with the operator's client certificate: `etcd-client.crt`, `etcd-client.key` and
    /// `etcd-client-ca.crt`. It goes together with `member.serverSecret`.
    pub operator_secret: Option<String>,
}

/// The Secrets that hold the members' certificates.
#[apply(object)]
#[schemars(transform = schema::refuses("PeerSecret", "string", "write peerSecret"))]
#[schemars(transform = schema::refuses("ServerSecret", "string", "write serverSecret"))]
pub struct MemberSecret {
    /// For traffic between members: `peer.crt`, `peer.key` and `peer-ca.crt`.
    pub peer_secret: Option<String>,
    /// For serving clients: `server.crt`, `server.key` and `server-ca.crt`.
    pub server_secret: Option<String>,
}

impl TLSPolicy {
    /// The name of the Secret for traffic between members, if that is encrypted.
    pub fn peer_secret(&self) -> Option<&str> {
        null::text(self.r#static.as_ref()?.member.as_ref()?.peer_secret.as_ref())
    }

    /// The name of the Secret for serving clients, if their traffic is encrypted.
    pub fn server_secret(&self) -> Option<&str> {
        null::text(self.r#static.as_ref()?.member.as_ref()?.server_secret.as_ref())
    }

    /// The name of the Secret with the operator's client certificate.
    pub fn operator_secret(&self) -> Option<&str> {
        null::text(self.r#static.as_ref()?.operator_secret.as_ref())
    }

    /// Members that disagree on their scheme cannot reach each other.
    pub(super) fn fix_at_creation(spec: &mut Schema) {
        for secret in ["peerSecret", "serverSecret"] {
            let is_off =
                |of: &str| format!("({of}.?TLS.?static.?member.?{secret}.orValue('') == '')");
            let message = format!(
                "TLS.static.member.{secret} cannot be added or removed: make a new cluster instead"
            );
            schema::rule(&format!("{} == {}", is_off("self"), is_off("oldSelf")), &message)
                .transform(spec);
        }
    }
}

impl Check for TLSPolicy {
    fn check(&self, at: &mut Field<'_>) {
        at.field("static")
            .require(self.operator_secret().is_some() == self.server_secret().is_some(), TOGETHER);
    }
}
