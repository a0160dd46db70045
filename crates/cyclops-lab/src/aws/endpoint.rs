//! The model behind AWS's Query protocol, on loopback.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use axum::{Form, Router, extract::Path, http::StatusCode, routing::get};
use cyclops_plan::Timestamp;
use futures::future::BoxFuture;
use tokio::{net::TcpListener, task::JoinSet};

use super::{
    Call, Cloud, Refusal, elb, is_ec2, managers,
    query::Params,
    xml::{self, tag, text},
};
use crate::{Result, lock};

/// Smaller than AWS's, so that every test of several groups or instances also tests paging.
const SHORT_PAGE: usize = 3;
const FULL_PAGE: usize = 100;

/// Runs before each change, which waits for it.
type Hook = Arc<dyn Fn(&Call) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Clone)]
pub struct Endpoint {
    cloud: Arc<Mutex<Cloud>>,
    started: Instant,
    url: String,
    page_size: Arc<AtomicUsize>,
    before_change: Arc<Mutex<Option<Hook>>>,
    callers: Arc<Mutex<BTreeSet<String>>>,
    last_words: Arc<Mutex<Option<&'static str>>>,
    _server: Arc<JoinSet<std::io::Result<()>>>,
}

impl Endpoint {
    pub async fn start(cloud: Cloud) -> Result<Self> {
        Self::start_on(cloud, (Ipv4Addr::LOCALHOST, 0).into()).await
    }

    pub(crate) async fn start_on(cloud: Cloud, address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let endpoint = Self {
            cloud: Arc::new(Mutex::new(cloud)),
            started: Instant::now(),
            url: format!("http://{}", listener.local_addr()?),
            page_size: Arc::new(SHORT_PAGE.into()),
            before_change: Arc::default(),
            callers: Arc::default(),
            last_words: Arc::default(),
            _server: Arc::default(),
        };
        let shared = endpoint.clone();
        let handler = move |headers: axum::http::HeaderMap, Form(fields)| {
            let signature = headers.get("authorization").and_then(|it| it.to_str().ok());
            let caller = signature.and_then(|it| it.split_once("Credential=")?.1.split('/').next());
            lock(&shared.callers).extend(caller.map(str::to_owned));
            let page_size = shared.page_size.load(Ordering::Relaxed);
            shared.clone().answer(Params { fields, page_size })
        };
        let shared = endpoint.clone();
        let eks = move |Path((cluster, name)): Path<(String, String)>| {
            std::future::ready(managers::describe_node_group(
                &mut shared.cloud(),
                (&cluster, &name),
            ))
        };
        let routes = Router::new().route("/clusters/{cluster}/node-groups/{name}", get(eks));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes.fallback(handler)).into_future());
        Ok(Self { _server: Arc::new(server), ..endpoint })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The access keys that calls have named so far.
    pub fn callers(&self) -> BTreeSet<String> {
        lock(&self.callers).clone()
    }

    /// Serves full-sized pages, so that calls are counted as AWS would count them.
    pub fn serve_full_pages(&self) {
        self.page_size.store(FULL_PAGE, Ordering::Relaxed);
    }

    /// The cloud as it is now.
    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        let mut cloud = lock(&self.cloud);
        cloud.advance(self.started.elapsed());
        cloud
    }

    /// From now on, a call that would change something is never answered.
    pub fn freeze(&self) {
        self.before_each_change(Arc::new(|_| Box::pin(std::future::pending())));
    }

    /// From now on, each reply ends after the first place where it has this text.
    pub fn break_off_after(&self, text: &'static str) {
        *lock(&self.last_words) = Some(text);
    }

    pub(crate) fn before_each_change(&self, hook: Hook) {
        *lock(&self.before_change) = Some(hook);
    }

    async fn serve(&self, params: &Params) -> Result<String, Refusal> {
        let action = params.text("Action");
        let trial = params.trial(&self.cloud());
        if let Some(end) = trial {
            return self.cloud().admit_trial(&action).and(Err(end));
        }
        if let Some(call) = params.change() {
            let hook = lock(&self.before_change).clone();
            if let Some(hook) = hook {
                hook(&call).await;
            }
            return self.cloud().call(&call).map(|()| String::new());
        }
        let cloud = &mut *self.cloud();
        match &*action {
            "CreateOrUpdateTags" | "DeleteTags" => xml::set_tags(cloud, params),
            "DescribeAutoScalingGroups" => xml::describe_groups(cloud, params),
            "DescribeScalingActivities" => xml::describe_activities(cloud, params),
            "DescribeInstanceRefreshes" => xml::describe_refreshes(cloud, params),
            "DescribeLaunchTemplateVersions" => xml::describe_template(cloud, params),
            "DescribeInstanceAttribute" => xml::describe_attribute(cloud, params),
            "DescribeInstanceTypes" => xml::describe_type(cloud, params),
            "DescribeInstances" => {
                xml::describe_instances(cloud, params, Timestamp::now() - self.started.elapsed())
            }
            "DescribeLoadBalancers" => elb::describe_balancers(cloud, params),
            "DescribeTargetGroups" => elb::describe_target_groups(cloud, params),
            "DescribeTargetHealth" => elb::describe_health(cloud, params),
            "DescribeStackResource" => managers::describe_stack_resource(cloud, params),
            "GetCallerIdentity" => {
                Ok(text("Arn", "arn:aws:sts::111122223333:assumed-role/lab/lab"))
            }
            _ => {
                Err(Refusal::new(400, "InvalidAction", format!("the lab does not serve {action}")))
            }
        }
    }

    async fn answer(self, params: Params) -> (StatusCode, String) {
        let (action, result) = (params.text("Action"), self.serve(&params).await);
        let (status, mut body) = match result {
            Ok(body) if is_ec2(&action) => {
                (StatusCode::OK, tag(&format!("{action}Response"), &body))
            }
            Ok(body) => (
                StatusCode::OK,
                tag(&format!("{action}Response"), &tag(&format!("{action}Result"), &body)),
            ),
            Err(Refusal { status, code, message }) => {
                let error = tag("Error", &(text("Code", code) + &text("Message", message)));
                let body = if is_ec2(&action) {
                    tag("Response", &tag("Errors", &error))
                } else {
                    tag("ErrorResponse", &error)
                };
                (StatusCode::from_u16(status).unwrap_or_default(), body)
            }
        };
        if let Some(end) = lock(&self.last_words).and_then(|it| Some(body.find(it)? + it.len())) {
            body.truncate(end);
        }
        (status, body)
    }
}
