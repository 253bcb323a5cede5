//! Runs admission against this replica's state, off the async workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_admission::{Admission, Admitted, Cluster, Daemon, Notes, Requester, Setting};
use berth_engine::{Change, Labels};
use berth_objects::check_label;
use berth_policy::{PolicySet, now};
use k8s_openapi::api::core::v1::Namespace;

use super::Shared;

/// Less than the API server waits for a webhook.
const PATIENCE: Duration = Duration::from_secs(7);
const STARTING: &str = "berth is starting; try again shortly";
const POLL: Duration = Duration::from_millis(20);

impl Daemon for Shared {
    fn keeps_a_journal(&self) -> bool {
        self.config.journal_bytes > 0
    }

    fn admitted(&self, policies: &PolicySet, case: Option<Vec<u8>>) {
        if self.state.lock().scheduler.admitted(policies, case) {
            self.changed.notify_one();
        }
    }

    fn show(&self, look: &mut dyn FnMut(Setting)) {
        let state = self.state.lock();
        look(Setting {
            inventory: state.scheduler.engine().inventory(),
            tenants: state.scheduler.tenants(),
            limits: &state.limits,
            usage: &state.usage,
            exceptions: &state.exceptions,
            namespace_annotations: &state.namespace_annotations,
        });
    }
}

impl Shared {
    /// Gives `work` a dry run's admission. An error says why this replica cannot answer now.
    pub(super) async fn admitting<T: Send + 'static>(
        self: &Arc<Self>,
        namespace: &str,
        work: impl FnOnce(&Admission) -> T + Send + 'static,
    ) -> Result<T, String> {
        self.learn_namespace(namespace).await?;
        self.wait_until(|state| state.ready).await;
        if !self.state.lock().ready {
            return Err(STARTING.into());
        }
        let turn =
            tokio::time::timeout(PATIENCE, self.reviews.take(namespace)).await.map_err(|_| {
                format!(
                    "too many requests are waiting for admission in {namespace}; try again shortly"
                )
            })?;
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

    /// Gives the policies that match it time to load.
    pub(super) async fn wait_for_policies(&self, subject: &Admitted) -> Result<(), String> {
        self.learn_namespace(subject.namespace()).await?;
        self.wait_until(|state| {
            let mut loading = state
                .scheduler
                .policies()
                .iter()
                .filter(|active| active.is_loading() && active.admits());
            let namespace_labels = || state.scheduler.namespaces().labels(subject.namespace());
            state.ready
                && !loading.any(|active| subject.is_within(&active.policy, &namespace_labels()))
        })
        .await;
        if self.state.lock().ready { Ok(()) } else { Err(STARTING.into()) }
    }

    async fn wait_until(&self, holds: impl Fn(&super::State) -> bool) {
        let began = Instant::now();
        while !holds(&self.state.lock()) && began.elapsed() < PATIENCE {
            tokio::time::sleep(POLL).await;
        }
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
                    let annotations = object.metadata.annotations.unwrap_or_default();
                    state.namespace_annotations.insert(name.into(), without_manifest(annotations));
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

/// kubectl keeps a whole manifest in one annotation, which each recorded admission would repeat.
pub(super) fn without_manifest(mut annotations: Labels) -> Labels {
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    annotations
}
