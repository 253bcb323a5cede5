//! Reads the facts that policies declare, and stores what their plugins learn.

use std::time::{Duration, Instant};

use berth_objects::Kind;
use berth_policy::FactTimers;
use berth_policy_kinds::facts::{Readings, Source, of_config_map};
use berth_server::ObjectName;

use super::{Shared, State};
use crate::now;

const TICK: Duration = Duration::from_secs(1);

pub(super) fn run(shared: &Shared) {
    let (mut timers, mut state) = (FactTimers::default(), shared.state.lock());
    while !state.shutting_down {
        for source in timers.take_due(state.scheduler.policies(), now()) {
            state.refresh(source);
            shared.changed.notify_all();
        }
        state.store_what_is_kept();
        if state.keep_books_if_due() {
            shared.changed.notify_all();
        }
        shared.changed.wait_while_until(
            &mut state,
            |state| !state.shutting_down,
            Instant::now() + TICK,
        );
    }
}

impl State {
    pub(super) fn read(&self, source: &Source) -> Result<Readings, String> {
        match source {
            Source::Prometheus(_) => Err("only on a cluster does berth query Prometheus; in local mode, read the fact from a ConfigMap".into()),
            Source::NodeAnnotation(_) => Ok(Vec::new()),
            Source::ConfigMap { namespace, name } => {
                let name = ObjectName::new(Kind::ConfigMap, namespace, name);
                of_config_map(self.settings.get(&name).ok_or_else(|| name.not_found().to_string())?)
                    .map_err(|error| error.to_string())
            }
        }
    }

    fn refresh(&mut self, source: Source) {
        let readings = self.read(&source);
        self.scheduler.take_readings(source, readings, now());
    }

    pub(super) fn config_map_changed(&mut self, ObjectName { namespace, name, .. }: ObjectName) {
        let source = Source::ConfigMap { namespace, name };
        if self.scheduler.policies().wanted_facts().contains_key(&source) {
            self.refresh(source);
        }
    }

    pub(super) fn store_what_is_kept(&mut self) {
        for (name, record) in &mut self.policies {
            let Ok(policy) = record.policy() else { continue };
            let kept =
                record.kept.updated(&self.scheduler, &policy.id(), self.overrides.rollout(&policy));
            let old = std::mem::replace(&mut record.kept, kept);
            if old != record.kept
                && let Err(error) = self.store.put(name, record)
            {
                tracing::warn!("cannot store the state of {name}: {error}");
                record.kept = old;
            }
        }
    }
}
