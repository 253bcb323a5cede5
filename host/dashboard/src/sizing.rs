//! Sizing advice, with the greatest saving of memory first.

use std::cmp::Reverse;

use berth_objects::Kind;
use berth_policy_kinds::usage::UsageProfile;
use berth_server::ApiError;
use serde_json::Value;

use crate::DataSource;
use crate::objects::{PageQuery, first_rows};

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let Some(objects) = query.objects(source, Kind::UsageProfile)? else { return Ok(Value::Null) };
    let profiles = objects.iter().filter_map(|each| UsageProfile::parse(each).ok());
    let mut advice = Vec::from_iter(profiles.flat_map(|each| each.recommendations()));
    advice.retain(|each| {
        query.finds(&[&format!("{}/{}", each.namespace, each.workload), &each.container])
    });
    advice.sort_by_key(|each| Reverse(each.memory_bytes.saving));
    Ok(first_rows(advice, |each| each))
}
