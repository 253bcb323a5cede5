//! Deletes the pushed plugins that no policy has named for a while.

use std::collections::HashSet;
use std::time::Duration;

use berth_objects::Time;
use berth_objects::json::text;
use berth_policy::now;
use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::Shared;
use crate::api::{ApiError, collection_of};
use crate::plugins::{self, COLLECT_LABEL, UNUSED_SINCE};

const LONGEST_REST: Duration = Duration::from_secs(600);
/// Each holds 1 MiB in etcd. Past so many, the oldest go early.
const MAX_UNUSED_PARTS: usize = 128;
/// Even then, there is this long to apply a policy after a push.
const LEAST_PATIENCE_MS: u64 = 3_600_000;

pub(super) async fn collect(shared: &Shared) {
    let patience = shared.loader.sources.patience();
    loop {
        tokio::time::sleep(patience.clamp(Duration::from_secs(1), LONGEST_REST)).await;
        if let Err(error) = sweep(shared, patience.as_millis() as u64).await {
            tracing::warn!("cannot collect unused plugins: {error}");
        }
    }
}

/// Every hash in any policy, so also those in its history and in a spec that is not valid. `None`
/// unless this replica leads and knows all policies.
fn hashes_in_use(shared: &Shared) -> Option<HashSet<String>> {
    let state = shared.state.lock();
    state.acting_term().filter(|_| state.ready)?;
    let mut hashes = HashSet::new();
    for record in state.policies.values() {
        let written = record.object.to_string().to_ascii_lowercase();
        let words = written.split(|letter: char| !letter.is_ascii_hexdigit());
        // The spec that serves may not have reached the status.
        hashes.extend(record.status.kept.hashes(&record.last_loaded()));
        hashes.extend(words.filter(|word| word.len() == 64).map(String::from));
    }
    Some(hashes)
}

async fn sweep(shared: &Shared, patience_ms: u64) -> Result<(), ApiError> {
    let Some(in_use) = hashes_in_use(shared) else { return Ok(()) };
    let (api, namespace) = (&shared.api, &shared.config.system_namespace);
    let collection = collection_of::<ConfigMap>(namespace);
    let mut unused = Vec::new();
    for part in api.list_metadata(&collection, &format!("{COLLECT_LABEL}=true")).await? {
        let name = &text(&part["name"]);
        let Some(hash) = plugins::hash_in(name) else { continue };
        match (in_use.contains(hash), Time::of(&part["annotations"][UNUSED_SINCE])) {
            (true, None) => {}
            (true, Some(_)) => plugins::mark_unused(api, namespace, name, None).await?,
            (false, None) => plugins::mark_unused(api, namespace, name, Some(Time(now()))).await?,
            (false, Some(since)) => unused.push((since, part)),
        }
    }
    for part in due(unused, Time(now()), patience_ms) {
        let name = &text(&part["name"]);
        if hashes_in_use(shared)
            .is_some_and(|all| plugins::hash_in(name).is_some_and(|own| !all.contains(own)))
        {
            // A push since the listing has moved the version on.
            let options = json!({"preconditions": {"resourceVersion": part["resourceVersion"]}});
            api.send(Method::DELETE, &format!("{collection}/{name}"), &options).await?;
        }
    }
    Ok(())
}

/// Takes each unused part's metadata with the time since when it has been so.
fn due(mut unused: Vec<(Time, Value)>, now: Time, patience_ms: u64) -> Vec<Value> {
    unused.sort_by_key(|(since, _)| *since);
    let excess = unused.len().saturating_sub(MAX_UNUSED_PARTS);
    let is_due = |at: usize, since: Time| {
        now.ms_since(since)
            > if at < excess { patience_ms.min(LEAST_PATIENCE_MS) } else { patience_ms }
    };
    let hash = |part: &Value| plugins::hash_in(&text(&part["name"])).map(String::from);
    let old = unused.iter().enumerate().filter(|(at, (since, _))| is_due(*at, *since));
    // A plugin goes whole.
    let going: HashSet<_> = old.map(|(_, (_, part))| hash(part)).collect();
    unused.into_iter().map(|(_, part)| part).filter(|part| going.contains(&hash(part))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    #[test]
    fn past_the_bound_the_oldest_plugins_go_early_and_whole() {
        // Eight plugins of 18 parts, one a minute.
        let part = |at: u64| {
            (Time(at / 18 * 60_000), json!({"name": format!("plugin-{}-{}", at / 18, at % 18)}))
        };
        let going_at = |now_ms| due((0..144).map(part).collect(), Time(now_ms), 24 * HOUR_MS);
        assert_eq!(going_at(HOUR_MS), [Value::Null; 0]);
        assert_eq!(going_at(2 * HOUR_MS), Vec::from_iter((0..18).map(|at| part(at).1)));
        assert_eq!(going_at(25 * HOUR_MS).len(), 144);
    }
}
