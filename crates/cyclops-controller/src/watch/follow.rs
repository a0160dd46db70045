//! Lists one kind, and then watches it. Each object is decoded alone.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use cyclops_api::nodedisruption::v1alpha1::NodeDisruption;
use cyclops_plan::{
    model::Record,
    snapshot::{Change, Observation},
};
use futures::StreamExt;
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, ListParams, WatchEvent, WatchParams},
    core::Request,
};
use serde_json::value::RawValue;
use tokio::{task::coop::consume_budget, time::sleep};

use super::unreadable::Unreadable;
use crate::{
    Context, cache::Cache, client::describe, events::Events, listing::Listing, metrics::Metrics,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_REFUSAL_BACKOFF: Duration = Duration::from_mins(5);

/// An API server that has just started refuses everyone until it has loaded the roles. A kind that has
/// been read is kept through this many refusals, which take four seconds.
const PASSING_REFUSALS: u32 = 4;

/// After this many failures in a row, which take a minute, what we know of a kind is too old to act on.
const MOST_FAILURES: u32 = 12;

pub(super) struct Shared {
    client: Client,
    cache: Cache,
    events: Events,
    metrics: Arc<Metrics>,
    /// Which of the watches of Nodes and Pods are broken.
    broken: Mutex<BTreeSet<String>>,
}

impl Shared {
    pub(super) fn new(Context { client, metrics, .. }: &Context, cache: &Cache) -> Self {
        Self {
            client: client.clone(),
            cache: cache.clone(),
            events: Events::start(client),
            metrics: metrics.clone(),
            broken: Mutex::default(),
        }
    }

    /// Limits wait for nodes and pods, so there is an outage while either cannot be seen.
    fn note_connection(&self, kind: &str, is_up: bool) {
        let mut broken = self.broken.lock().unwrap_or_else(PoisonError::into_inner);
        if !is_up && matches!(kind, "Node" | "Pod") {
            broken.insert(kind.to_owned());
            self.cache.observe(Observation::OutageBegan(self.cache.clock.now()));
        } else if is_up && broken.remove(kind) && broken.is_empty() {
            self.cache.observe(Observation::OutageEnded);
        }
    }
}

type Wrap<R> = Box<dyn Fn(Change<R>) -> Observation + Send>;

pub(super) struct Watch<R> {
    shared: Arc<Shared>,
    resource: ApiResource,
    url: String,
    read: fn(&str) -> serde_json::Result<R>,
    observation: Wrap<R>,
    unreadable: Unreadable,
    /// Where to watch from. `None` when it must list first.
    version: Option<String>,
    /// Whether the kind has been listed since the last 404.
    was_served: bool,
    /// The kind is taken to have no objects while it may not be read, or is not installed.
    is_optional: bool,
    /// The failures since a watch last brought news, or ended in good order.
    failures: u32,
    /// The 403s and 404s of an optional kind since it was last listed.
    refusals: u32,
}

impl<R: Record> Watch<R> {
    pub(super) fn new(
        shared: Arc<Shared>,
        resource: ApiResource,
        namespace: Option<&str>,
        read: fn(&str) -> serde_json::Result<R>,
        observation: Wrap<R>,
    ) -> Self {
        Self {
            url: DynamicObject::url_path(&resource, namespace),
            unreadable: Unreadable::new(&resource, &shared.events, &shared.metrics),
            shared,
            resource,
            read,
            observation,
            version: None,
            was_served: false,
            is_optional: false,
            failures: 0,
            refusals: 0,
        }
    }

    pub(super) fn unless_forbidden(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub(super) async fn run(mut self) -> Infallible {
        loop {
            let outcome = match self.version.clone() {
                None => self.list().await,
                Some(version) => self.watch(&version).await,
            };
            let Err(error) = outcome else { continue };
            let code = if let kube::Error::Api(status) = &error { status.code } else { 0 };
            if code == 404
                && self.resource.group == <NodeDisruption as k8s_openapi::Resource>::GROUP
            {
                self.take_for_absent().await;
                continue;
            }
            if matches!(code, 403 | 404) && self.is_optional {
                self.do_without(code == 403).await;
                continue;
            }
            tracing::warn!(resource = self.url, error = describe(&error), "watch interrupted");
            // The version has expired, is from before a restore of etcd, or has had no record.
            let is_lost =
                matches!(code, 404 | 410 | 504) || matches!(error, kube::Error::SerdeError(_));
            let backoff = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(self.failures));
            self.failures = self.failures.saturating_add(1);
            if is_lost || self.failures >= MOST_FAILURES {
                self.version = None;
            }
            self.shared.note_connection(&self.resource.kind, false);
            sleep(backoff.min(LONGEST_BACKOFF)).await;
        }
    }

    /// A kind that is not installed has no objects, and the engine needs no budgets. One 404 is not
    /// enough to drop those that it has had.
    async fn take_for_absent(&mut self) {
        self.version = None;
        self.tell(Change::ListBegan);
        if !std::mem::take(&mut self.was_served) {
            self.tell(Change::ListEnded);
        }
        sleep(LONGEST_BACKOFF).await;
    }

    async fn do_without(&mut self, is_forbidden: bool) {
        self.version = None;
        self.tell(Change::ListBegan);
        let passing = if self.was_served { PASSING_REFUSALS } else { 0 };
        if self.refusals == passing && is_forbidden {
            tracing::warn!(resource = self.url, "this may not be read, so decisions leave it out");
        }
        if self.refusals >= passing {
            self.tell(if is_forbidden { Change::Forbidden } else { Change::ListEnded });
        }
        // Most clusters lack some optional kind for good, so only a 403 is soon tried again.
        let doublings = if is_forbidden || self.was_served { self.refusals } else { u32::MAX };
        let backoff = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(doublings));
        self.refusals = self.refusals.saturating_add(1);
        sleep(backoff.min(LONGEST_REFUSAL_BACKOFF)).await;
    }

    async fn list(&mut self) -> kube::Result<()> {
        let mut listing = Listing::paged(&self.shared.client, &self.url, ListParams::default());
        self.tell(Change::ListBegan);
        self.unreadable.begin_list();
        while let Some(object) = listing.next().await? {
            self.take_in(&object, Change::Listed).await?;
        }
        let version = listing.version();
        let version =
            version.ok_or_else(|| kube::Error::Service("the list has no version".into()))?;
        self.unreadable.end_list();
        self.tell(Change::ListedAt(version.parse().unwrap_or(0)));
        self.tell(Change::ListEnded);
        (self.version, self.was_served, self.refusals) = (Some(version), true, 0);
        Ok(())
    }

    /// Returns when the API server ends the watch, which it does every few minutes.
    async fn watch(&mut self, version: &str) -> kube::Result<()> {
        let request = Request::new(&self.url).watch(&WatchParams::default(), version);
        let client = self.shared.client.clone();
        let events =
            client.request_events::<Box<RawValue>>(request.map_err(kube::Error::BuildRequest)?);
        let mut events = pin!(events.await?);
        self.shared.note_connection(&self.resource.kind, true);
        while let Some(event) = events.next().await.transpose()? {
            self.version = Some(match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.take_in(&object, Change::Watched).await?.to_string()
                }
                WatchEvent::Deleted(object) => {
                    self.take_in(&object, Change::Deleted).await?.to_string()
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            });
            self.failures = 0;
        }
        self.failures = 0;
        // A server that ends each watch at once must not be asked without pause.
        sleep(FIRST_BACKOFF).await;
        Ok(())
    }

    /// Returns the object's version.
    async fn take_in(
        &mut self,
        object: &RawValue,
        change: fn(R) -> Change<R>,
    ) -> kube::Result<u64> {
        let record = (self.read)(object.get()).map_err(kube::Error::SerdeError)?;
        let (meta, problem) = (record.meta().clone(), record.problem());
        let change = change(record);
        let exists = !matches!(change, Change::Deleted(_));
        self.unreadable.note(&meta.uid, problem.filter(|_| exists), object);
        self.tell(change);
        // A flood of news must not starve the controllers.
        consume_budget().await;
        Ok(meta.version)
    }

    fn tell(&self, change: Change<R>) {
        self.shared.cache.observe((self.observation)(change));
    }
}
