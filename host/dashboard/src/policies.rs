//! Policies with their status, and how long their calls take in this daemon.

use berth_objects::Kind;
use berth_objects::json::{given, text};
use berth_policy_kinds::serving_plugin;
use berth_server::ApiError;
use serde_json::{Value, json};

use crate::DataSource;
use crate::objects::{PageQuery, first_rows};

/// Who paused it, and why, is for those who see the whole cluster.
pub(crate) fn pause(source: &dyn DataSource) -> Option<String> {
    let order = source.read(|scheduler| scheduler.engine().settings.pause.clone())?;
    Some(if source.viewer().namespaces.is_none() { order } else { "scheduling is paused".into() })
}

pub(crate) fn id_of(policy: &Value) -> String {
    let name = text(&policy["metadata"]["name"]);
    given(&policy["metadata"]["namespace"]).map_or(name.clone(), |own| format!("{own}/{name}"))
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let lists = [query.objects(source, Kind::ClusterPolicy)?, query.objects(source, Kind::Policy)?];
    let (sees_platform, loaded) =
        (lists[0].is_some(), source.read(|scheduler| scheduler.policies().clone()));
    let row = |object: Value| {
        let (id, status) = (id_of(&object), &object["status"]);
        let latency = loaded.get(&id).map(|own| own.latency()).unwrap_or_default();
        let seconds = |percent| latency.percentile(percent).map(|own| own.as_secs_f64());
        json!({
            "id": id, "bundled": serving_plugin(&object)["bundled"], "sha256": status["activeSha256"], "hooks": status["hooks"],
            "ready": status["conditions"][0], "override": status["override"], "candidate": status["candidate"],
            "failures": status["failures"], "lastFailure": status["lastFailure"],
            "calls": latency.calls, "median": seconds(50), "slowest": seconds(99),
        })
    };
    let found = lists
        .into_iter()
        .flatten()
        .flatten()
        .filter(|each| query.finds(&[&id_of(each), &text(&serving_plugin(each)["bundled"])]));
    Ok(json!({"policies": first_rows(found.collect(), row), "seesPlatform": sees_platform}))
}
