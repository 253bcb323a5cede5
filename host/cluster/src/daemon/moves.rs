//! Keeps the places that are held for moved pods in a ConfigMap, where the next leader finds them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Change, Consolidation, HeldPlace, Pod};
use serde_json::json;

use super::lease::LEASE_LOST;
use super::{Shared, State};
use crate::api::path;

const TICK: Duration = Duration::from_secs(1);
/// No pod is placed meanwhile, so it does not try for ever.
const READ_ATTEMPTS: usize = 5;
const KEY: &str = "places.json";

#[derive(Default)]
pub(super) struct Moves {
    /// What was stored when a term began, with its number, until the engine has it.
    loaded: Option<(u64, Vec<HeldPlace>)>,
    adopted_in_term: u64,
}

/// The places as they were last read or written. Whoever writes them holds this meanwhile.
pub(super) type Stored = tokio::sync::Mutex<Vec<HeldPlace>>;

/// Its collection and its name.
fn config_map(shared: &Shared) -> (String, String) {
    (
        path("v1", &shared.config.system_namespace, "configmaps"),
        format!("{}-moves", shared.config.scheduler_name),
    )
}

impl State {
    /// Returns whether the engine has the last leader's places. Until then it must place nothing.
    pub(super) fn adopt_held_places(&mut self, shared: &Shared, term: u64) -> bool {
        if shared.config.settings.consolidation != Consolidation::On
            || self.moves.adopted_in_term == term
        {
            return true;
        }
        let Some((_, mut places)) = self.moves.loaded.take_if(|(number, _)| *number == term) else {
            return false;
        };
        let engine = self.scheduler.engine();
        // The last leader stopped before it had evicted these, so their workloads get no room.
        let still_runs = |place: &mut HeldPlace| {
            place.is_moved
                && engine
                    .inventory()
                    .resident(&place.pod.uid)
                    .is_some_and(|own| !own.pod.terminating)
        };
        let called_off =
            BTreeSet::from_iter(places.extract_if(.., still_runs).map(|place| place.made_for));
        places.retain(|place| {
            place.is_moved
                || (engine.waiting_pod(&place.pod.uid).is_some()
                    && !called_off.contains(&place.made_for))
        });
        self.scheduler.apply(Change::HeldPlaces(places));
        self.moves.adopted_in_term = term;
        true
    }
}

pub(super) async fn keep_places(shared: &Shared) {
    let mut terms = shared.terms.subscribe();
    terms.mark_changed();
    loop {
        if tokio::time::timeout(TICK, terms.changed()).await.is_ok() {
            let (term, mut stored) =
                (*terms.borrow_and_update(), shared.stored_places.lock().await);
            *stored = load(shared).await;
            shared.change(|state| state.moves.loaded = Some((term, stored.clone())));
        } else if let Err(problem) = store(shared).await
            && problem != LEASE_LOST
        {
            tracing::warn!("{problem}");
        }
    }
}

async fn load(shared: &Shared) -> Vec<HeldPlace> {
    for _ in 0..READ_ATTEMPTS {
        match read(shared).await {
            Ok(places) => return places,
            Err(problem) => {
                tracing::warn!("cannot read the places that are held for moved pods: {problem}")
            }
        }
        tokio::time::sleep(TICK).await;
    }
    Vec::new()
}

async fn read(shared: &Shared) -> Result<Vec<HeldPlace>, String> {
    let (collection, name) = config_map(shared);
    match shared.api.get(&format!("{collection}/{name}")).await {
        Ok(object) => serde_json::from_str(object["data"][KEY].as_str().unwrap_or("[]"))
            .map_err(|error| error.to_string()),
        Err(error) if error.code() == Some(404) => Ok(Vec::new()),
        Err(error) => Err(error.to_string()),
    }
}

/// Writes the engine's places, if they have changed.
pub(super) async fn store(shared: &Shared) -> Result<(), String> {
    let mut stored = shared.stored_places.lock().await;
    let places = {
        let state = shared.state.lock();
        if state.acting_term() != Some(state.moves.adopted_in_term) {
            return Err(LEASE_LOST.into());
        }
        Vec::from_iter(state.scheduler.engine().held_places().map(without_annotations))
    };
    if places == *stored {
        return Ok(());
    }
    let (collection, name) = config_map(shared);
    let object = json!({"metadata": {"name": name}, "data": {KEY: json!(places).to_string()}});
    shared.api.merge_or_create(&collection, &name, &object).await.map_err(|error| {
        format!("cannot store the places that are held for moved pods: {error}")
    })?;
    *stored = places;
    Ok(())
}

/// They can be large, and hold no room.
fn without_annotations(place: &HeldPlace) -> HeldPlace {
    let pod = Pod { annotations: Default::default(), ..Pod::clone(&place.pod) };
    HeldPlace { pod: Arc::new(pod), ..place.clone() }
}
