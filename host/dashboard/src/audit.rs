//! What the last audit found: each policy's counts, and the objects that do not pass.

use std::cmp::Reverse;

use berth_objects::Kind;
use berth_server::ApiError;
use serde_json::{Value, json};

use crate::objects::{PageQuery, first_rows};
use crate::{DataSource, policies};

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let Some(mut findings) = source.findings()? else { return Ok(Value::Null) };
    findings.retain(|each| {
        let (name, outcome) =
            (format!("{}/{}", each.namespace, each.name), format!("{:?}", each.outcome));
        query.covers(&each.namespace)
            && query.finds(&[&each.policy, &each.kind, &name, &outcome, &each.message])
    });
    findings.sort_by_key(|each| Reverse(each.outcome));
    let lists = [query.objects(source, Kind::ClusterPolicy)?, query.objects(source, Kind::Policy)?];
    let audited =
        lists.into_iter().flatten().flatten().filter(|each| each["status"]["audit"].is_object());
    let row =
        |policy: Value| json!({"id": policies::id_of(&policy), "audit": policy["status"]["audit"]});
    Ok(
        json!({"policies": first_rows(audited.collect(), row), "findings": first_rows(findings, |each| each)}),
    )
}
