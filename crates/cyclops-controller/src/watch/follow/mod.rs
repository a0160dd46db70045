//! Lists one kind, and then watches it. Each object is decoded alone.

mod standby;

use std::{
    collections::BTreeSet,
    convert::Infallible,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use cyclops_api::nodedisruption::v1alpha1::NodeDisruption;
use cyclops_plan::snapshot::{Change, Observation, Row};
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
    Context, cache::Cache, client::describe, election::Term, events::Events, listing::Listing,
    metrics::Metrics,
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
    term: Term,
    cache: Cache,
    events: Events,
    metrics: Arc<Metrics>,
    /// Which of the watches of Nodes and Pods are broken.
    broken: Mutex<BTreeSet<String>>,
}

impl Shared {
    pub(super) fn new(Context { client, metrics, term, .. }: &Context, cache: &Cache) -> Self {
        Self {
            client: client.clone(),
            term: term.clone(),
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
    /// How many objects the kind has.
    objects: usize,
    /// Whether the kind has been listed since the last 404.
    was_served: bool,
    /// The kind is taken to have no objects while it may not be read, or is not installed.
    is_optional: bool,
    /// The failures since a watch last brought news, or ended in good order.
    failures: u32,
    /// The 403s and 404s of an optional kind since it was last listed.
    refusals: u32,
}

impl<R: Row> Watch<R> {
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
            objects: 0,
            was_served: false,
            is_optional: false,
            failures: 0,
            refusals: 0,
        }
    }

    pub(super) fn unless_forbidden(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Follows the kind from the start of the term.
    pub(super) async fn run(mut self) -> Infallible {
        self.shared.term.await_start().await;
        self.unreadable.announce();
        loop {
            self.step().await;
        }
    }

    /// One list or watch, and the pause after it. Nothing is lost if it is dropped.
    async fn step(&mut self) {
        let outcome = match self.version.clone() {
            None => self.list().await,
            Some(version) => match self.watch(&version, WatchParams::default(), u64::MAX).await {
                // A server that ends each watch at once must not be asked without pause.
                Ok(()) => return sleep(FIRST_BACKOFF).await,
                failure => failure,
            },
        };
        let Err(error) = outcome else { return };
        let code = if let kube::Error::Api(status) = &error { status.code } else { 0 };
        if code == 404 && self.resource.group == <NodeDisruption as k8s_openapi::Resource>::GROUP {
            return self.take_for_absent().await;
        }
        if matches!(code, 403 | 404) && self.is_optional {
            return self.do_without(code == 403).await;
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
        self.objects = 0;
        while let Some(object) = listing.next().await? {
            self.objects += 1;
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

    fn position(&self) -> Option<u64> {
        self.version.as_deref()?.parse().ok()
    }

    /// Returns at the version `goal`, or when the API server ends the watch, which by default it does
    /// every few minutes.
    async fn watch(&mut self, version: &str, params: WatchParams, goal: u64) -> kube::Result<()> {
        let request = Request::new(&self.url).watch(&params, version);
        let client = self.shared.client.clone();
        let events =
            client.request_events::<Box<RawValue>>(request.map_err(kube::Error::BuildRequest)?);
        let mut events = pin!(events.await?);
        self.shared.note_connection(&self.resource.kind, true);
        while let Some(event) = events.next().await.transpose()? {
            self.objects = self.objects.saturating_add_signed(match event {
                WatchEvent::Added(_) => 1,
                WatchEvent::Deleted(_) => -1,
                _ => 0,
            });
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
            if self.position() >= Some(goal) {
                break;
            }
        }
        self.failures = 0;
        Ok(())
    }

    /// Returns the object's version.
    async fn take_in(
        &mut self,
        object: &RawValue,
        change: fn(R) -> Change<R>,
    ) -> kube::Result<u64> {
        let record = (self.read)(object.get()).map_err(kube::Error::SerdeError)?;
        let (uid, version, problem) = (record.uid().clone(), record.version(), record.problem());
        let change = change(record);
        let exists = !matches!(change, Change::Deleted(_));
        self.unreadable.note(&uid.into(), problem.filter(|_| exists), object);
        self.tell(change);
        // A flood of news must not starve the controllers.
        consume_budget().await;
        Ok(version)
    }

    fn tell(&self, change: Change<R>) {
        self.shared.cache.observe((self.observation)(change));
    }
}
