//! Whole workloads, as `berth get workloads` and `berth explain` have them, and each one's members.

use std::collections::BTreeMap;

use berth_engine::Amounts;
use berth_objects::json::text;
use berth_objects::{DEFAULT_NAMESPACE, Kind, LivePod};
use berth_server::ApiError;
use berth_task_kinds::task::owning_task;
use berth_tasks::history::{brief, without_elements};
use berth_workloads::{Declared, Summary};
use serde_json::{Value, json};

use crate::data_source::if_listable;
use crate::objects::{PageQuery, first_rows};
use crate::{DataSource, pods, tenants};

/// Each look lists the pods and some twenty other kinds, in each namespace or else in all at once.
const MAX_PODS: usize = 5000;
const MAX_NAMESPACES: usize = 4;

struct Listing {
    summaries: Vec<Summary>,
    pods: Vec<Value>,
}

fn list(
    source: &dyn DataSource,
    namespace: Option<&str>,
    tasks: impl Fn(Vec<Value>) -> Vec<Value>,
) -> Result<Listing, ApiError> {
    let pods = source.list(Kind::Pod, namespace)?;
    let declared = Declared::read(source.workload_kinds(), |api_version, plural| {
        if_listable(source.list_plural(api_version, plural, namespace))
    })?;
    let tasks = tasks(if_listable(source.list(Kind::Task, namespace))?);
    Ok(Listing { summaries: declared.summaries(&pods, &tasks), pods })
}

/// `None` if that is too much to read again and again.
fn scopes<'a>(source: &'a dyn DataSource, query: &'a PageQuery) -> Option<Vec<Option<&'a str>>> {
    match (&query.namespace, &source.viewer().namespaces) {
        (Some(asked), _) if source.viewer().sees(asked) => Some(vec![Some(asked)]),
        (Some(_), _) => Some(Vec::new()),
        (None, Some(own)) => (own.len() <= MAX_NAMESPACES)
            .then(|| own.iter().map(|name| Some(name.as_str())).collect()),
        (None, None) => {
            let mut count = 0;
            source.pods(&mut |_| count += 1);
            (count <= MAX_PODS).then(|| vec![None])
        }
    }
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let Some(scopes) = scopes(source, query) else { return Ok(Value::Null) };
    let (mut found, mut lone_pods) = (Vec::new(), 0);
    for namespace in scopes {
        let Listing { summaries, pods } = list(source, namespace, without_elements)?;
        found.extend(summaries.into_iter().filter(Summary::is_listed));
        let is_lone = |pod: &&Value| {
            owning_task(pod).is_none() && source.workload_kinds().key_and_role(pod).is_none()
        };
        lone_pods += pods.iter().filter(is_lone).count();
    }
    found.retain(|each| {
        let names =
            [format!("{}/{}", each.namespace, each.name), format!("{}/{}", each.kind, each.name)];
        query.finds(&[
            &names[0],
            &names[1],
            &each.state,
            each.reason.as_deref().unwrap_or_default(),
        ])
    });
    // What waits needs its owner most, and what has ended least.
    found.sort_by_key(|each| {
        (each.count(|role| role.waiting) == 0, each.count(|role| role.placed) == 0)
    });
    let row =
        |summary: Summary| Summary { reason: summary.reason.as_deref().map(brief), ..summary };
    Ok(json!({"workloads": first_rows(found, row), "lonePods": lone_pods}))
}

pub(crate) fn one(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let namespace = query.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let [kind, name] = [&query.kind, &query.name].map(|own| own.as_deref().unwrap_or_default());
    let Listing { summaries, pods } = list(source, Some(namespace), |all| all)?;
    let Some(summary) = summaries.into_iter().find(|each| each.kind == kind && each.name == name)
    else {
        return Err(ApiError::NotFound(format!(
            "There is no {kind} {name} in namespace {namespace}. It may have been deleted; History has past jobs."
        )));
    };
    let role_of = |pod: &Value| match source.workload_kinds().key_and_role(pod) {
        Some((key, role)) => (key == summary.key).then_some(role),
        // The pod of a Task with one rank is in no gang.
        None => owning_task(pod)
            .filter(|(task, _)| kind == "Task" && *task == name)
            .map(|_| String::new()),
    };
    let mut members = Vec::from_iter(pods.iter().filter_map(|pod| Some((role_of(pod)?, pod))));
    let blocks = |pod: &Value| {
        summary.blocked_by.as_deref().is_some_and(|own| pod["metadata"]["name"] == own)
    };
    members.sort_by_cached_key(|(role, pod)| {
        let name = text(&pod["metadata"]["name"]);
        (!blocks(pod), role.clone(), name.len(), name)
    });
    let requests_of = |pod: &Value| {
        let live = LivePod::parse(pod)?;
        Some(tenants::amounts(&Amounts::of([&*live.pod])))
    };
    let mut requests = BTreeMap::new();
    for (role, pod) in members.iter().rev() {
        requests.extend(requests_of(pod).map(|own| (role.clone(), own)));
    }
    let inventory = source.inventory();
    let member = |(role, pod): (String, &Value)| {
        json!({
            "name": pod["metadata"]["name"], "role": role, "state": pods::state_of_object(&inventory, pod),
            "node": pod["spec"]["nodeName"], "requests": requests_of(pod), "blocks": blocks(pod),
        })
    };
    Ok(json!({"requests": requests, "members": first_rows(members, member), "workload": summary}))
}
