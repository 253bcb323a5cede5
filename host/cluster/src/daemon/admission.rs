//! Runs admission against this replica's state, off the async workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_admission::{Admission, Cluster, Daemon, Notes, Requester, Setting, Stage};
use berth_engine::{Change, Labels};
use berth_objects::check_label;
use berth_policy::{PolicySet, now};
use k8s_openapi::api::core::v1::Namespace;

use super::Shared;

/// Less than the API server waits for a webhook.
const PATIENCE: Duration = Duration::from_secs(7);
const POLL: Duration = Duration::from_millis(20);

impl Daemon for Shared {
    fn keeps_a_journal(&self) -> bool {
        self.config.journal_bytes > 0
    }

    fn admitted(&self, policies: &PolicySet, case: Option<Vec<u8>>) {
        self.change(|state| state.scheduler.admitted(policies, case));
    }

    fn show(&self, look: &mut dyn FnMut(Setting)) {
        let state = self.state.lock();
        look(Setting {
            inventory: state.scheduler.engine().inventory(),
            tenants: state.scheduler.tenants(),
            limits: &state.limits,
            usage: &state.usage,
        });
    }
}

impl Shared {
    /// Gives `work` a dry run's admission. With a pod's `labels`, it first gives the policies that
    /// match them time to load. An error says why this replica cannot answer now.
    pub(super) async fn admitting<T: Send + 'static>(
        self: &Arc<Self>,
        namespace: &str,
        labels: Option<&Labels>,
        work: impl FnOnce(&Admission) -> T + Send + 'static,
    ) -> Result<T, String> {
        let began = Instant::now();
        self.learn_namespace(namespace).await?;
        while !self.is_loaded_for(namespace, labels) && began.elapsed() < PATIENCE {
            tokio::time::sleep(POLL).await;
        }
        if !self.state.lock().ready {
            return Err("berth is starting".into());
        }
        let turn = tokio::time::timeout(PATIENCE, self.reviews.take(namespace))
            .await
            .map_err(|_| format!("too many pods are waiting for admission in {namespace}"))?;
        let shared = self.clone();
        let running = tokio::task::spawn_blocking(move || {
            let (_turn, policies, config) =
                (turn, shared.state.lock().scheduler.policies().clone(), &shared.config);
            let gpu_runtime_class = shared.state.lock().gpu_runtime_class(&shared);
            work(&Admission {
                policies: &policies,
                surroundings: &*shared,
                requester: Requester::named("berth"),
                cluster: Some(Cluster {
                    scheduler_name: &config.scheduler_name,
                    aliases: &config.workload_kinds.scheduler_names,
                    gpu_variable: &config.gpu_shares.variable,
                    gpu_runtime_class,
                }),
                notes: Notes::Discarded,
                dry_run: true,
                time: now(),
                seed: 0,
            })
        });
        running.await.map_err(|error| error.to_string())
    }

    fn is_loaded_for(&self, namespace: &str, labels: Option<&Labels>) -> bool {
        let state = self.state.lock();
        let mut loading = state.scheduler.policies().iter().filter(|active| {
            active.is_loading() && Stage::Both.hooks().iter().any(|hook| active.has(*hook))
        });
        let namespace_labels = || state.scheduler.namespaces().labels(namespace);
        state.ready
            && labels.is_none_or(|labels| {
                !loading.any(|active| active.policy.matches(namespace, &namespace_labels(), labels))
            })
    }

    /// A pod can arrive before the watch has shown its namespace, whose labels choose the policies.
    pub(super) async fn learn_namespace(&self, name: &str) -> Result<(), String> {
        let is_known = |state: &super::State| state.scheduler.namespaces().0.contains_key(name);
        if is_known(&self.state.lock()) || check_label("", name).is_err() {
            return Ok(());
        }
        match self.api.read::<Namespace>("", name).await {
            Ok(object) => self.change(|state| {
                if !is_known(state) {
                    state.scheduler.apply(Change::Namespace(
                        name.into(),
                        Some(object.metadata.labels.unwrap_or_default()),
                    ));
                }
            }),
            Err(error) if error.code() == Some(404) => {}
            Err(error) => return Err(format!("cannot read the namespace {name}: {error}")),
        }
        Ok(())
    }
}
