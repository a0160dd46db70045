//! Karpenter: a group is a NodePool, and a member is a NodeClaim. It takes only rights in Kubernetes,
//! and never writes a NodePool.

mod api;
mod blueprint;
mod limits;
mod objects;
mod requirements;

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::keys;
use kube::{Client, Config, ResourceExt};
use serde_json::json;
use tokio::sync::Mutex;

use self::{
    api::Server,
    objects::{NodeClaim, NodePool, condition, drift_of, instance_of, is_deleted, is_ours},
};
use crate::{
    Access, Capabilities, CloudProvider, Difference, Drift, Error, ErrorKind, Feature, Group,
    Instance, InstanceState, Launch, LaunchStatus, Member, MemberState, Permission, Vacancy,
    async_trait, cannot, registry,
};

/// The provider's name in `--cloud-provider`, and the prefix of its groups.
pub const NAME: &str = "karpenter";

const GROUP: &str = "karpenter.sh";
const API_VERSION: &str = "karpenter.sh/v1";

const OWN_ROLL: &str = "Karpenter replaces its drifted nodes itself, and asks none of our budgets. To \
                        leave that to Cyclops, set spec.disruption.budgets: [{nodes: \"0\", reasons: \
                        [Drifted]}, {nodes: \"10%\"}]";

/// The provider for the NodePools of one cluster.
pub struct Karpenter {
    server: Server,
    /// Two launches at once would both find the same room under a limit.
    limited_launch: Mutex<()>,
}

pub(crate) fn connect(_: registry::Options) -> registry::Connecting {
    Box::pin(async {
        let refused = |cause: String| Error::new(ErrorKind::Refused, cause);
        let mut config = Config::infer().await.map_err(|it| refused(it.to_string()))?;
        // The engine retries, with a backoff that it can show.
        config.default_retry = false;
        let client = Client::try_from(config).map_err(|it| refused(it.to_string()))?;
        Ok(Box::new(Karpenter::new(client)) as _)
    })
}

impl Karpenter {
    /// A provider that makes its calls with this client.
    pub fn new(client: Client) -> Self {
        Self { server: Server(client), limited_launch: Mutex::default() }
    }

    /// The pools with these names, each with its claims.
    async fn read(&self, names: &[String]) -> Result<Vec<(NodePool, Vec<NodeClaim>)>, Error> {
        let mut all = Vec::new();
        let pools = if names.is_empty() { Vec::new() } else { self.server.pools().await? };
        for pool in pools.into_iter().filter(|pool| names.contains(&pool.name_any())) {
            let claims = self.server.claims(Some(&pool)).await?;
            all.push((pool, claims));
        }
        Ok(all)
    }

    async fn own_claim(&self, name: &str) -> Result<Option<NodeClaim>, Error> {
        Ok(self.server.claim(name).await?.filter(is_ours))
    }
}

#[async_trait]
impl CloudProvider for Karpenter {
    fn capabilities(&self, _group: &str) -> Capabilities {
        Capabilities::ON_DEMAND
    }

    /// Karpenter's machines have the IDs of their cloud, so only their group leads here.
    fn owns(&self, _instance: &str) -> bool {
        false
    }

    async fn groups(&self, names: &[String]) -> Result<Vec<Group>, Error> {
        Ok(self.read(names).await?.iter().map(|(pool, claims)| group(pool, claims)).collect())
    }

    /// A claim keeps its finalizer until its machine has ended, and is then left out.
    async fn instances(&self, instances: &[String]) -> Result<BTreeMap<String, Instance>, Error> {
        let claims =
            if instances.is_empty() { Vec::new() } else { self.server.claims(None).await? };
        let read = |claim: &NodeClaim| {
            let id = instances.iter().find(|id| instance_of(claim) == Some(id))?;
            let state =
                if is_deleted(claim) { InstanceState::Terminating } else { InstanceState::Running };
            let launched = claim.creation_timestamp().map(|time| time.0.into());
            Some((id.clone(), Instance { state, launched }))
        };
        Ok(claims.iter().filter_map(read).collect())
    }

    async fn launch(&self, group: &str, launch: &Launch) -> Result<(), Error> {
        let refuse = |cause: &str| {
            Err(Error::new(ErrorKind::Refused, format!("NodePool {group} takes no claim: {cause}")))
        };
        let Some(pool) = self.server.pools().await?.into_iter().find(|it| it.name_any() == group)
        else {
            return refuse("it does not exist");
        };
        if pool.spec.replicas.is_some() {
            return refuse("it is static");
        }
        if let Some(obstacle) = objects::obstacle_of(&pool) {
            return refuse(&obstacle);
        }
        let claim = blueprint::claim(&pool, launch);
        if pool.spec.limits.0.is_empty() {
            return self.server.create(claim).await;
        }
        let _turn = self.limited_launch.lock().await;
        let claims = self.server.claims(Some(&pool)).await?;
        match limits::excess(&pool, &claims, &launch.replaces) {
            _ if claims.iter().any(|it| it.name_any() == launch.name) => Ok(()),
            Some(excess) => refuse(&excess),
            None => self.server.create(claim).await,
        }
    }

    async fn cancel_launch(&self, _group: &str, name: &str) -> Result<(), Error> {
        match self.own_claim(name).await?.filter(|claim| instance_of(claim).is_none()) {
            Some(claim) => self.server.delete(&claim, true).await,
            None => Ok(()),
        }
    }

    async fn release_launch(&self, _group: &str, name: &str) -> Result<(), Error> {
        let Some(claim) = self.own_claim(name).await? else { return Ok(()) };
        let has_our_shield = claim.annotations().contains_key(keys::KARPENTER_SHIELDED);
        let shield = has_our_shield.then_some(keys::KARPENTER_DO_NOT_DISRUPT);
        let marks = [keys::MARKED_BY, keys::KARPENTER_SHIELDED].into_iter().chain(shield);
        let removed: BTreeMap<_, _> = marks.map(|key| (key, ())).collect();
        self.server
            .patch(name, json!({ "metadata": { "uid": claim.uid(), "annotations": removed } }))
            .await
    }

    /// The pool decides what becomes of the place: a static one refills it, and any other does not.
    async fn retire(&self, group: &str, instance: &str, _: Vacancy) -> Result<(), Error> {
        let pools = self.read(&[group.to_owned()]).await?;
        let mut claims = pools.iter().flat_map(|(_, claims)| claims);
        match claims.find(|it| instance_of(it) == Some(instance) && !is_deleted(it)) {
            Some(claim) => self.server.delete(claim, false).await,
            None => Ok(()),
        }
    }

    async fn permissions(
        &self,
        _group: &str,
        _member: Option<&str>,
        feature: Feature,
    ) -> Result<Vec<Permission>, Error> {
        let needs: &[_] = match feature {
            Feature::Retire => &[("list", "nodeclaims"), ("delete", "nodeclaims")],
            Feature::Create => {
                &[("create", "nodeclaims"), ("get", "nodeclaims"), ("patch", "nodeclaims")]
            }
            Feature::Observe => &[("list", "nodepools")],
            _ => &[],
        };
        let mut all = Vec::new();
        for (verb, resource) in needs {
            let action = format!("{verb} {resource}.{GROUP}");
            let is_allowed = self.server.allows(verb, resource).await?;
            let access = if is_allowed {
                Access::Granted
            } else {
                Access::Denied(format!("no role allows {action}"))
            };
            all.push(Permission::new(action, access).with_is_required(true));
        }
        Ok(all)
    }

    async fn drift(&self, groups: &[String]) -> Result<Drift, Error> {
        let (pools, mut drift) = (self.read(groups).await?, Drift::default());
        let missing =
            groups.iter().filter(|name| pools.iter().all(|(it, _)| it.name_any() != **name));
        drift.doubts.extend(missing.map(|name| format!("there is no NodePool {name}")));
        for (pool, claims) in &pools {
            for claim in claims.iter().filter(|claim| !is_deleted(claim)) {
                let Some(id) = instance_of(claim) else { continue };
                drift.outdated.extend(difference(pool, claim).map(|it| (id.to_owned(), it)));
                drift.expiries.extend(objects::expiry_of(claim).map(|it| (id.to_owned(), it)));
            }
        }
        Ok(drift)
    }

    async fn set_size(&self, _group: &str, _size: u32) -> Result<(), Error> {
        Err(cannot("resize a NodePool"))
    }
}

fn group(pool: &NodePool, claims: &[NodeClaim]) -> Group {
    let member = |claim: &NodeClaim| {
        let state =
            if is_deleted(claim) { MemberState::Terminating } else { MemberState::InService };
        let zone = claim.labels().get("topology.kubernetes.io/zone").cloned();
        Some(Member::new(instance_of(claim)?, state).with_zone(zone.unwrap_or_default()))
    };
    let launch = |claim: &NodeClaim| LaunchStatus {
        name: claim.name_any(),
        instance: instance_of(claim).map(str::to_owned),
        problem: condition(claim, "Launched").filter(|it| !it.holds()).map(|it| it.message.clone()),
        drift: drift_of(claim).map(str::to_owned),
        is_ending: is_deleted(claim),
    };
    let members: Vec<_> = claims.iter().filter_map(member).collect();
    let staying = members.iter().filter(|it| it.state == MemberState::InService).count();
    let replicas = pool.spec.replicas;
    Group {
        name: pool.name_any(),
        size: replicas.unwrap_or(staying.try_into().unwrap_or(u32::MAX)),
        min_size: replicas.unwrap_or(0),
        max_size: replicas.unwrap_or(u32::MAX),
        is_static: replicas.is_some(),
        members,
        launches: claims.iter().filter(|claim| is_ours(claim)).map(launch).collect(),
        obstacle: objects::obstacle_of(pool),
        own_roll: objects::rolls_on_drift(pool).then(|| OWN_ROLL.to_owned()),
        ..Group::default()
    }
}

/// Karpenter does not say what it would launch. So the wanted text names what the claim came from, and
/// is the same for a new claim only if that has mended nothing.
fn difference(pool: &NodePool, claim: &NodeClaim) -> Option<Difference> {
    let has = format!("a NodeClaim that is Drifted for {}", drift_of(claim)?);
    let hashes = claim.annotations().iter().filter(|(key, _)| key.ends_with("-hash"));
    let image = claim.status.iter().map(|it| &it.image_id).filter(|it| !it.is_empty());
    let origin: Vec<_> = image.chain(hashes.map(|(_, hash)| hash)).map(String::as_str).collect();
    let generation = pool.metadata.generation.unwrap_or(0);
    let wants = format!(
        "what NodePool {} launches at generation {generation}, in place of {}",
        pool.name_any(),
        origin.join("/")
    );
    Some(Difference::new(has, wants))
}
