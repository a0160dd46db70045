//! A load balancer: a TCP proxy that follows one of the cloud's target groups, with its health checks.
//! It is also the controller that registers Nodes, unless their Auto Scaling group does that.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use cyclops_plan::model::Node;
use futures::future::join_all;
use kube::{Api, Client, api::ListParams};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{GATEWAY, RealLab, network};
use crate::{
    Result,
    aws::{Endpoint, Health, TargetGroup},
    eventually, lock,
};

const BETWEEN_CHECKS: Duration = Duration::from_millis(250);
const CHECK_LIMIT: Duration = Duration::from_secs(2);

pub struct Balancer {
    pub address: SocketAddr,
    _tasks: JoinSet<()>,
}

/// The addresses that get new connections.
type Routes = Arc<Mutex<Vec<String>>>;

impl Balancer {
    /// Adds the target group to the cloud, and returns once it has this many healthy targets.
    pub async fn start(lab: &RealLab, group: TargetGroup, targets: usize) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, routes, mut tasks) =
            (listener.local_addr()?, Routes::default(), JoinSet::new());
        let name = group.name.clone();
        lab.cloud().add_target_group(TargetGroup { answering: Some(BTreeSet::new()), ..group });
        tasks.spawn(follow(lab.aws().clone(), lab.plane.client(), name, routes.clone()));
        tasks.spawn(forward(listener, routes.clone()));
        eventually("healthy targets", async || Ok((lock(&routes).len() == targets).then_some(())))
            .await?;
        Ok(Self { address, _tasks: tasks })
    }
}

async fn forward(listener: TcpListener, routes: Routes) {
    let (mut connections, mut turn) = (JoinSet::new(), 0_usize);
    while let Ok((mut client, _)) = listener.accept().await {
        turn += 1;
        let routes = lock(&routes).clone();
        let target = turn.checked_rem(routes.len()).map(|index| routes[index].clone());
        connections.spawn(async move {
            let mut target = TcpStream::connect(target?).await.ok()?;
            copy_bidirectional(&mut client, &mut target).await.ok()
        });
        while connections.try_join_next().is_some() {}
    }
}

/// As a Network Load Balancer does, it goes on sending to a target well into its draining.
async fn follow(aws: Endpoint, client: Client, name: String, routes: Routes) {
    let mut last_healthy = BTreeMap::new();
    loop {
        let (group, instances) = {
            let cloud = aws.cloud();
            (cloud.target_groups[&name].clone(), cloud.instances.clone())
        };
        let address =
            |id: &String| format!("{}:{}", network::address_of(instances[id].number), group.port);
        let check = async |id: &String| {
            let connection = timeout(CHECK_LIMIT, TcpStream::connect(address(id))).await;
            connection.is_ok_and(|it| it.is_ok()).then(|| id.clone())
        };
        let checked = group.targets.iter().filter(|(_, it)| it.health != Health::Draining);
        let answering = join_all(checked.map(|(id, _)| check(id))).await;
        let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(client.clone());
        let nodes =
            nodes.list(&ListParams::default()).await.ok().filter(|_| group.groups.is_empty());
        let wanted = nodes.map(|nodes| {
            let nodes = nodes.into_iter().map(Node::from).filter(|it| it.ready && !it.is_excluded);
            let ids = nodes.filter_map(|it| Some(it.provider_id.rsplit('/').next()?.to_owned()));
            ids.filter(|id| instances.get(id).is_some_and(|it| it.group != GATEWAY)).collect()
        });

        last_healthy.extend(group.healthy().map(|id| (address(id), Instant::now())));
        last_healthy.retain(|_, at| at.elapsed() < group.deregistration_time * 3 / 4);
        *lock(&routes) = last_healthy.keys().cloned().collect();
        aws.cloud().target_groups.entry(name.clone()).and_modify(|group| {
            group.answering = Some(answering.into_iter().flatten().collect());
            group.wanted = wanted.unwrap_or_else(|| group.wanted.clone());
        });
        sleep(BETWEEN_CHECKS).await;
    }
}
