//! What Kubernetes does by itself: workloads, the scheduler, budgets, garbage collection.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use cyclops_plan::model::{
    Affinity, Attachment, Binding, Claim, Cycle, Disruption, Name, Node, Pdb, Pod, Request, Volume,
};

use super::{Storage, World};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";

impl World {
    pub(super) fn reconcile(&mut self) {
        for index in 0..self.apps.len() {
            self.create_pods(index);
            self.update_budgets(index);
        }
        let pending: Vec<_> =
            self.cluster.pods.values().filter(|pod| pod.node.is_none()).cloned().collect();
        for pod in pending {
            self.schedule(&pod);
        }
        self.run_jobs();
        self.collect_garbage();
    }

    fn create_pods(&mut self, index: usize) {
        let (app, cluster) = (&self.apps[index], &self.cluster);
        let (name, pods) = (&app.owner.name, || cluster.pods_of(&app.owner.name));
        let missing: Vec<(String, Option<Name>)> = match app.owner.kind.as_str() {
            "DaemonSet" => {
                let selected = cluster.nodes.values();
                let bare = selected
                    .filter(|node| node.labels.satisfy(&app.template.constraints.node_selector))
                    .map(|node| &node.meta.name)
                    .filter(|node| !pods().any(|pod| pod.node.as_ref() == Some(node)));
                bare.map(|node| (format!("{name}-{node}"), Some(node.clone()))).collect()
            }
            _ if pods().filter(|pod| !pod.is_terminating()).count() >= app.replicas as usize => {
                return;
            }
            _ if self.elapsed < app.idle_until => return,
            "StatefulSet" | "Cluster" => {
                let names = (0..app.replicas).map(|ordinal| format!("{name}-{ordinal}"));
                names
                    .filter(|name| !pods().any(|pod| pod.meta.name == name.as_str().into()))
                    .map(|name| (name, None))
                    .collect()
            }
            _ => std::iter::repeat_with(|| format!("{name}-{:04x}", self.rng.u16(..)))
                .filter(|name| !pods().any(|pod| pod.meta.name == name.as_str().into()))
                .map(|name| (name, None))
                .take(1)
                .collect(),
        };
        for (name, node) in missing {
            let app = &self.apps[index];
            let mut pod = Pod {
                meta: self.cluster.meta(&name).into(),
                node: None,
                traits: app.template.clone().into(),
            };
            if app.storage.is_some() {
                let key = Name::from(format!("default/data-{name}"));
                pod.claims = [key.clone()].into();
                if !self.cluster.claims.contains_key(&key) {
                    let meta = self.cluster.meta(&format!("data-{name}"));
                    self.cluster.put(Claim {
                        meta,
                        key,
                        namespace: "default".into(),
                        may_be_lost: app.may_lose_data,
                        labels: app.template.labels.clone(),
                        ..Claim::default()
                    });
                }
            }
            let pod = self.cluster.put(pod);
            if let Some(node) = node {
                self.bind(&pod, &node);
            }
        }
    }

    /// Drops the spare pod of a ReplicaSet that has adopted this pod.
    pub(super) fn drop_spare_pod(&mut self, adopted: &Name) {
        let Some(app) = self.app_of(&self.cluster.pods[adopted]) else { return };
        let pods: Vec<_> =
            self.cluster.pods_of(&app.owner.name).filter(|pod| !pod.is_terminating()).collect();
        let spare = pods.iter().min_by_key(|pod| (pod.ready, Reverse(pod.meta.created())));
        if let Some(uid) =
            spare.filter(|_| pods.len() > app.replicas as usize).map(|pod| pod.meta.uid.text())
        {
            self.delete_pod(&uid);
        }
    }

    /// The PDB controller counts late, but then counts the pods as they are.
    fn update_budgets(&mut self, index: usize) {
        if self.faults.budget_lag.is_zero() {
            return self.recount_budgets(index);
        }
        if !self.recounted_budgets(index).is_empty() && self.lagging_budgets.insert(index) {
            let lag = self.some_time(Duration::ZERO..=self.faults.budget_lag);
            self.after(lag, move |world| {
                world.lagging_budgets.remove(&index);
                world.recount_budgets(index);
            });
        }
    }

    fn recount_budgets(&mut self, index: usize) {
        for budget in self.recounted_budgets(index) {
            self.cluster.put(budget);
        }
    }

    /// The application's PodDisruptionBudgets whose status is out of date, each with a new status.
    fn recounted_budgets(&self, index: usize) -> Vec<Pdb> {
        let app = &self.apps[index];
        let is_released = |pod: &&Pod| {
            pod.release.as_ref().is_some_and(|it| it.replica_set == app.owner.uid)
                && pod.labels.get("app").is_some()
        };
        let pods = self
            .cluster
            .pods_of(&app.owner.name)
            .chain(self.cluster.pods.values().filter(is_released));
        let healthy: i32 = pods.map(|pod| i32::from(pod.is_available())).sum();
        let expected = app.replicas.cast_signed();
        let budgets = app.budgets.iter().enumerate().filter_map(|(index, max_unavailable)| {
            let old = self.cluster.budgets.get(&*format!("{}-{index}", app.owner.name))?;
            let needed_healthy = (expected - max_unavailable).max(0);
            let disruptions_allowed = (healthy - needed_healthy).max(0);
            ((old.healthy, old.needed_healthy, old.expected, old.disruptions_allowed)
                != (healthy, needed_healthy, expected, disruptions_allowed))
                .then(|| Pdb {
                    healthy,
                    needed_healthy,
                    expected,
                    disruptions_allowed,
                    ..old.clone()
                })
        });
        budgets.collect()
    }

    fn schedule(&mut self, pod: &Pod) {
        let (cluster, Some(app)) = (&self.cluster, self.app_of(pod)) else { return };
        let claims: Option<Vec<_>> = pod.claims.iter().map(|key| cluster.claims.get(key)).collect();
        let Some(claims) = claims else { return };
        let mut loads = BTreeMap::<_, usize>::new();
        for node in cluster.pods.values().filter_map(|pod| pod.node.as_ref()) {
            *loads.entry(node).or_default() += 1;
        }
        let tolerates_all = pod.constraints.tolerations.iter().any(|it| it.key.is_empty());
        let fits = |node: &&Node| {
            let mut volumes =
                claims.iter().filter_map(|claim| cluster.volumes.get(claim.volume.as_ref()?));
            (tolerates_all || (node.ready && !node.unschedulable && node.taints.is_empty()))
                && node.labels.satisfy(&pod.constraints.node_selector)
                && app.confined_to.as_ref().is_none_or(|only| *only == node.meta.name)
                && !(app.is_apart
                    && cluster.pods_on(&node.meta.name).any(|it| it.owner == pod.owner))
                && volumes.all(|volume| volume.reaches(node))
        };
        let best = cluster.nodes.values().filter(fits).min_by_key(|node| {
            (
                app.pinned_to.as_ref() != Some(&node.meta.name),
                node.marks.steer && !tolerates_all,
                loads.get(&node.meta.name),
            )
        });
        if let Some(node) = best.map(|node| node.meta.name.clone()) {
            self.bind(pod, &node);
        } else if pod.unschedulable.is_none() {
            let said = Some("0 nodes are available".into());
            self.cluster.edit(&pod.meta.uid.text(), |pod: &mut Pod| pod.unschedulable = said);
        }
    }

    fn bind(&mut self, pod: &Pod, node: &Name) {
        let Some(app) = self.app_of(pod).cloned() else { return };
        let labels =
            self.cluster.nodes.get(node).map(|node| node.labels.clone()).unwrap_or_default();
        for key in &pod.claims {
            let volume =
                self.cluster.claims.get(key).and_then(|claim| claim.volume.clone()).unwrap_or_else(
                    || {
                        let is_local = app.storage == Some(Storage::Local);
                        let label = if is_local { HOST } else { ZONE };
                        let (meta, value) = (
                            self.cluster.meta(&format!("pv-{}", pod.meta.uid.text())),
                            labels.get(label).unwrap_or_default(),
                        );
                        let labels = format!("{label}={value}").parse().unwrap_or_default();
                        let reach = vec![Affinity { labels, ..Affinity::default() }];
                        let volume = self.cluster.put(Volume {
                            meta,
                            claim: Some(key.clone()),
                            reach,
                            host: Some(value.into()),
                            driver: None,
                        });
                        self.cluster.edit(key, |claim: &mut Claim| {
                            (claim.volume, claim.binding) =
                                (Some(volume.meta.name.clone()), Binding::Bound)
                        });
                        volume.meta.name
                    },
                );
            if app.storage == Some(Storage::Zonal) {
                let meta = self.cluster.meta(&pod.meta.uid.text());
                self.cluster.put(Attachment { meta, node: node.clone(), volume });
            }
        }
        self.cluster.edit(&pod.meta.uid.text(), |pod: &mut Pod| {
            pod.node = Some(node.clone());
            if pod.unschedulable.is_some() {
                pod.unschedulable = None;
            }
        });
        self.run_pod(pod, node);
    }

    fn collect_garbage(&mut self) {
        let cluster = &mut self.cluster;
        let done = cluster
            .requests
            .values()
            .find(|request| request.deleting && request.finalizers.is_empty());
        if let Some(name) = done.map(|request| request.meta.name.clone()) {
            cluster.remove::<Request>(&name);
        }
        let done = cluster
            .disruptions
            .values()
            .find(|it| it.deleted().is_some() && it.finalizers().is_empty());
        if let Some(name) = done.map(|it| it.meta.name.clone()) {
            cluster.remove::<Disruption>(&name);
        }
        let is_orphan = |cycle: &Cycle| {
            cycle.owner.as_ref().is_some_and(|owner| {
                !cluster.requests.values().any(|request| request.meta.uid == *owner)
            })
        };
        let due = cluster.cycles.values().find(|cycle| {
            if cycle.deleting { cycle.finalizers.is_empty() } else { is_orphan(cycle) }
        });
        match due.map(|cycle| (cycle.meta.name.clone(), cycle.deleting)) {
            Some((name, true)) => cluster.remove::<Cycle>(&name),
            Some((name, false)) => {
                drop(cluster.edit(&name, |cycle: &mut Cycle| cycle.deleting = true))
            }
            None => {}
        }
    }
}
