//! The calls to the API server, each with a deadline.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams, Preconditions,
    },
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    GROUP,
    objects::{NodeClaim, NodePool},
};
use crate::{Error, ErrorKind};

const DEADLINE: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;
const FIELD_MANAGER: &str = "cyclops";

pub(super) struct Server(pub(super) Client);

impl Server {
    fn api<K: Resource<DynamicType = ApiResource>>(&self, kind: &str) -> Api<K> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind));
        Api::all_with(self.0.clone(), &resource)
    }

    pub(super) async fn pools(&self) -> Result<Vec<NodePool>, Error> {
        self.list("NodePool", ListParams::default()).await
    }

    /// The claims of one pool, or of all.
    pub(super) async fn claims(&self, pool: Option<&NodePool>) -> Result<Vec<NodeClaim>, Error> {
        let label = cyclops_api::atlassian::v1::keys::KARPENTER_POOL;
        let label_selector = pool.map(|pool| format!("{label}={}", pool.name_any()));
        self.list("NodeClaim", ListParams { label_selector, ..ListParams::default() }).await
    }

    /// No version is named, so the list shows every change that has been answered.
    async fn list<K>(&self, kind: &str, params: ListParams) -> Result<Vec<K>, Error>
    where
        K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned,
    {
        let (api, mut params, mut all) = (self.api::<K>(kind), params.limit(PAGE), Vec::new());
        loop {
            let page = call(&format!("listing {kind}s"), &[404], api.list(&params)).await?;
            let page = page.ok_or_else(|| {
                let cause = format!(
                    "the cluster has no {kind} of {GROUP}/v1: install Karpenter 1.0 or later"
                );
                Error::new(ErrorKind::Refused, cause)
            })?;
            all.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// `None` if there is none.
    pub(super) async fn claim(&self, name: &str) -> Result<Option<NodeClaim>, Error> {
        call(&format!("reading NodeClaim {name}"), &[404], self.api("NodeClaim").get(name)).await
    }

    /// A claim that exists already counts as created.
    pub(super) async fn create(&self, claim: Value) -> Result<(), Error> {
        let claim: DynamicObject = serde_json::from_value(claim)
            .map_err(|error| Error::new(ErrorKind::Refused, error.to_string()))?;
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let doing = format!("creating NodeClaim {}", claim.name_any());
        call(&doing, &[409], self.api("NodeClaim").create(&params, &claim)).await.map(drop)
    }

    /// Spares a later claim of the same name, and with `unchanged` also a later version of this one.
    pub(super) async fn delete(&self, claim: &NodeClaim, unchanged: bool) -> Result<(), Error> {
        let resource_version = claim.resource_version().filter(|_| unchanged);
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: claim.uid(), resource_version });
        let (api, name) = (self.api::<NodeClaim>("NodeClaim"), claim.name_any());
        call(&format!("deleting NodeClaim {name}"), &[404], api.delete(&name, &params))
            .await
            .map(drop)
    }

    pub(super) async fn patch(&self, name: &str, patch: Value) -> Result<(), Error> {
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let (api, patch) = (self.api::<NodeClaim>("NodeClaim"), Patch::Merge(patch));
        call(&format!("patching NodeClaim {name}"), &[404], api.patch(name, &params, &patch))
            .await
            .map(drop)
    }

    pub(super) async fn allows(&self, verb: &str, resource: &str) -> Result<bool, Error> {
        let attributes = ResourceAttributes {
            group: Some(GROUP.to_owned()),
            resource: Some(resource.to_owned()),
            verb: Some(verb.to_owned()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        let (api, params) = (Api::all(self.0.clone()), PostParams::default());
        let answer = call("checking a permission", &[], api.create(&params, &review)).await?;
        Ok(answer.and_then(|it| it.status).is_some_and(|status| status.allowed))
    }
}

/// `None` if the API server answers with one of the `expected` codes.
async fn call<T>(
    doing: &str,
    expected: &[u16],
    call: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>, Error> {
    let (kind, cause) = match tokio::time::timeout(DEADLINE, call).await {
        Ok(Ok(answer)) => return Ok(Some(answer)),
        Ok(Err(kube::Error::Api(status))) if expected.contains(&status.code) => return Ok(None),
        Ok(Err(kube::Error::Api(status))) => {
            let kind = match status.code {
                403 => ErrorKind::Denied,
                429 => ErrorKind::Throttled,
                401 | 408..=410 | 500.. => ErrorKind::Unavailable,
                _ => ErrorKind::Refused,
            };
            (kind, status.message.clone())
        }
        Ok(Err(error)) => (ErrorKind::Unavailable, error.to_string()),
        Err(_) => (ErrorKind::Unavailable, "the API server did not answer in time".to_owned()),
    };
    Err(Error::new(kind, format!("{doing}: {cause}")))
}
