//! Applies what `inject` asks for.

use std::collections::BTreeSet;

use berth_engine::{Operator, Requirement};
use berth_sandbox::contract::admission::{
    Change, ContainerItem, ContainerRole, Entry, NewContainer, Preference,
};
use berth_sandbox::contract::types;
use serde_json::{Value, json};

use crate::env;
use crate::json::{Problem, check_count, check_size, container, list_at, map_at};

const NODE_AFFINITY: [&str; 3] = ["spec", "affinity", "nodeAffinity"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Whether it made a difference.
type Applied = Result<bool, Problem>;

/// What an answer did to the pod.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Injected {
    /// One for each change that made a difference.
    pub lines: Vec<String>,
    /// The containers that it added with `first`.
    pub first_containers: Vec<String>,
    /// The variables that it gave as defaults, and that may hide a value from `envFrom`.
    hiding_variables: Vec<String>,
}

impl Injected {
    pub fn warning(&self) -> Option<String> {
        if self.hiding_variables.is_empty() {
            return None;
        }
        Some(format!(
            "it overrides any value that envFrom gives for {}; to keep such a value, set it under env",
            self.hiding_variables.join(", ")
        ))
    }
}

/// Applies an answer. A container with `first` goes behind those in `stay_ahead`.
///
/// A change that `is_done` knows by its line was made in an earlier pass, and what has become of it
/// since is another webhook's doing.
pub(crate) fn apply(
    pod: &mut Value,
    changes: Vec<Change>,
    stay_ahead: &[String],
    is_done: impl Fn(&str) -> bool,
) -> Result<Injected, Problem> {
    check_count(&changes)?;
    check_growth(pod, &changes)?;
    let mut injected = Injected::default();
    for change in changes {
        let line = describe(&change)?;
        if !is_done(&line) && apply_one(pod, change, stay_ahead, &mut injected)? {
            injected.lines.push(line);
        }
    }
    Ok(injected)
}

fn describe(change: &Change) -> Result<String, Problem> {
    let nodes = |all: &Vec<types::Requirement>| Value::from(expressions(all.clone()));
    Ok(match change {
        Change::Container(NewContainer { role, json, .. }) => {
            let what = match role {
                ContainerRole::App => "container",
                ContainerRole::Init => "init container",
                ContainerRole::Sidecar => "sidecar",
            };
            format!("added {what} {}", key_of(json, "name")?)
        }
        Change::Volume(json) => format!("added volume {}", key_of(json, "name")?),
        Change::Mount(item) => {
            format!("mounted {} in {}", key_of(&item.json, "mountPath")?, item.container)
        }
        Change::Env(item) => format!("set {} in {}", key_of(&item.json, "name")?, item.container),
        Change::Label(Entry { key, value, .. }) => format!("set label {key}={value}"),
        Change::Annotation(Entry { key, value, .. }) => format!("set annotation {key}={value}"),
        Change::Toleration(json) => format!("added toleration {}", object(json)?),
        Change::RequireNodes(all) => format!("required nodes with {}", nodes(all)),
        Change::PreferNodes(preference) => {
            format!("preferred nodes with {}", nodes(&preference.requirements))
        }
        Change::SchedulerName(name) => format!("set scheduler {name}"),
    })
}

/// Whether two changes with this line are the same, and do not merely share a name.
pub(crate) fn says_all(line: &str) -> bool {
    ["set label ", "set annotation ", "set scheduler ", "added toleration ", "required nodes "]
        .iter()
        .any(|start| line.starts_with(start))
}

/// Each required expression is copied into every term, so a small answer can make a huge pod.
fn check_growth(pod: &Value, changes: &[Change]) -> Result<(), Problem> {
    let required = changes
        .iter()
        .filter_map(|change| if let Change::RequireNodes(all) = change { Some(all) } else { None });
    let bytes = |each: &types::Requirement| {
        64 + each.key.len() + each.values.iter().map(|value| 32 + value.len()).sum::<usize>()
    };
    let sizes: Vec<usize> = required.flatten().map(bytes).collect();
    check_count(&sizes)?;
    let terms = pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        .as_array()
        .map_or(1, Vec::len);
    check_size("a pod", terms.saturating_mul(sizes.iter().sum()))
}

fn apply_one(
    pod: &mut Value,
    change: Change,
    stay_ahead: &[String],
    injected: &mut Injected,
) -> Applied {
    match change {
        Change::Container(new) => add_container(pod, new, stay_ahead, injected),
        Change::Volume(json) => {
            Ok(put(list_at(pod, &["spec"], "volumes")?, object(&json)?, "name", false))
        }
        Change::Mount(item) => add_mount(pod, item),
        Change::Env(item) => set_variable(pod, item, injected),
        Change::Label(entry) => set_entry(pod, "labels", entry),
        Change::Annotation(entry) => set_entry(pod, "annotations", entry),
        Change::Toleration(json) => {
            Ok(push_new(list_at(pod, &["spec"], "tolerations")?, object(&json)?))
        }
        Change::RequireNodes(requirements) => require_nodes(pod, &expressions(requirements)),
        Change::PreferNodes(Preference { weight, requirements }) => {
            let term = json!({"weight": weight, "preference": {"matchExpressions": expressions(requirements)}});
            Ok(push_new(list_at(pod, &NODE_AFFINITY, PREFERRED)?, term))
        }
        Change::SchedulerName(name) => {
            berth_objects::check_name("schedulerName", &name).map_err(|error| error.to_string())?;
            let before =
                map_at(pod, &["spec"])?.insert("schedulerName".into(), name.as_str().into());
            Ok(before.is_none_or(|before| before != *name))
        }
    }
}

fn object(json: &str) -> Result<Value, Problem> {
    serde_json::from_str(json)
        .map(Value::Object)
        .map_err(|error| format!("not a JSON object: {error}"))
}

/// The text of the field that tells an object apart.
fn key_of(json: &str, key: &str) -> Result<String, Problem> {
    object(json)?[key].as_str().map(String::from).ok_or_else(|| format!("an object lacks `{key}`"))
}

fn put(list: &mut Vec<Value>, item: Value, key: &str, overwrite: bool) -> bool {
    match list.iter().rposition(|existing| existing[key] == item[key]) {
        Some(at) if overwrite && list[at] != item => list[at] = item,
        Some(_) => return false,
        None => list.push(item),
    }
    true
}

fn push_new(list: &mut Vec<Value>, item: Value) -> bool {
    let is_new = !list.contains(&item);
    list.extend(is_new.then_some(item));
    is_new
}

fn add_container(
    pod: &mut Value,
    NewContainer { role, first, json }: NewContainer,
    stay_ahead: &[String],
    injected: &mut Injected,
) -> Applied {
    let mut new = object(&json)?;
    let name = key_of(&json, "name")?;
    if container(pod, &name).is_ok() {
        return Ok(false);
    }
    if role == ContainerRole::Sidecar {
        new["restartPolicy"] = "Always".into();
    }
    let field = if role == ContainerRole::App { "containers" } else { "initContainers" };
    let list = list_at(pod, &["spec"], field)?;
    if first {
        // Containers that ask to be first start in the order in which they asked.
        let ahead: BTreeSet<&str> =
            stay_ahead.iter().chain(&injected.first_containers).map(String::as_str).collect();
        let is_ahead = |each: &Value| each["name"].as_str().is_some_and(|own| ahead.contains(own));
        let index = list.iter().rposition(is_ahead).map_or(0, |last| last + 1);
        list.insert(index, new);
        injected.first_containers.push(name);
    } else {
        list.push(new);
    }
    Ok(true)
}

fn add_mount(pod: &mut Value, item: ContainerItem) -> Applied {
    let mounts = list_at(container(pod, &item.container)?, &[], "volumeMounts")?;
    Ok(put(mounts, object(&item.json)?, "mountPath", item.overwrite))
}

fn set_variable(pod: &mut Value, item: ContainerItem, injected: &mut Injected) -> Applied {
    let container = container(pod, &item.container)?;
    let name = key_of(&item.json, "name")?;
    let changed = env::set(list_at(container, &[], "env")?, object(&item.json)?, item.overwrite);
    // A plugin that overwrites means to replace the container's value, wherever that comes from.
    if changed && !item.overwrite && env::may_come_from_env_from(container, &name) {
        injected.hiding_variables.push(format!("{name} in {}", item.container));
    }
    Ok(changed)
}

fn set_entry(pod: &mut Value, field: &str, Entry { key, value, overwrite }: Entry) -> Applied {
    let entries = map_at(pod, &["metadata", field])?;
    if entries.get(&key).is_some_and(|old| !old.is_null() && (!overwrite || *old == *value)) {
        return Ok(false);
    }
    entries.insert(key, value.into());
    Ok(true)
}

pub(crate) fn require_nodes(pod: &mut Value, wanted: &[Value]) -> Applied {
    if wanted.is_empty() {
        return Ok(false);
    }
    let required = map_at(pod, &NODE_AFFINITY)?.entry(REQUIRED).or_insert(Value::Null);
    if required.is_null() {
        *required = json!({"nodeSelectorTerms": [{"matchExpressions": wanted}]});
        return Ok(true);
    }
    let mut changed = false;
    for term in list_at(required, &[], "nodeSelectorTerms")? {
        // An empty term matches no node, so filling it would widen the choice.
        if !(term["matchExpressions"][0].is_null() && term["matchFields"][0].is_null()) {
            let list = list_at(term, &[], "matchExpressions")?;
            for each in wanted.iter() {
                changed |= push_new(list, each.clone());
            }
        }
    }
    Ok(changed)
}

fn expressions(requirements: Vec<types::Requirement>) -> Vec<Value> {
    let expression = |types::Requirement { key, operator, values }| {
        let operator = match operator {
            types::Operator::In => Operator::In,
            types::Operator::NotIn => Operator::NotIn,
            types::Operator::Exists => Operator::Exists,
            types::Operator::DoesNotExist => Operator::DoesNotExist,
            types::Operator::Gt => Operator::Gt,
            types::Operator::Lt => Operator::Lt,
        };
        json!(Requirement { key, operator, values })
    };
    requirements.into_iter().map(expression).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(pod: &mut Value, changes: Vec<Change>) -> Result<Vec<String>, Problem> {
        super::apply(pod, changes, &[], |_| false).map(|injected| injected.lines)
    }

    fn pool() -> Vec<types::Requirement> {
        vec![types::Requirement {
            key: "pool".into(),
            operator: types::Operator::Exists,
            values: vec![],
        }]
    }

    fn env(json: &str, overwrite: bool) -> Change {
        Change::Env(ContainerItem { container: "app".into(), json: json.into(), overwrite })
    }

    #[test]
    fn every_change_applies_once_to_a_pod_without_its_list_or_map() {
        let entry = || Entry { key: "a/b".into(), value: "1".into(), overwrite: true };
        let mount = r#"{"name": "v", "mountPath": "/v"}"#.to_owned();
        let sidecar = NewContainer {
            role: ContainerRole::Sidecar,
            first: true,
            json: r#"{"name": "s"}"#.into(),
        };
        let changes = vec![
            Change::Container(sidecar),
            Change::Volume(r#"{"name": "v"}"#.into()),
            Change::Mount(ContainerItem { container: "s".into(), json: mount, overwrite: false }),
            env(r#"{"name": "A"}"#, true),
            Change::Label(entry()),
            Change::Annotation(entry()),
            Change::Toleration(r#"{"operator": "Exists"}"#.into()),
            Change::RequireNodes(pool()),
            Change::PreferNodes(Preference { weight: 1, requirements: pool() }),
            Change::SchedulerName("berth".into()),
        ];
        let mut pod =
            json!({"spec": {"future": 1, "volumes": null, "containers": [{"name": "app"}]}});

        assert_eq!(apply(&mut pod, changes.clone()).unwrap().len(), changes.len());
        let once = pod.clone();
        assert_eq!(apply(&mut pod, changes), Ok(vec![]));
        assert_eq!(pod, once);
        assert_eq!(pod["spec"]["future"], 1);
        berth_objects::PodView::parse(&pod).unwrap();
    }

    #[test]
    fn an_answer_that_would_multiply_is_refused_before_it_is_applied() {
        let terms = json!({"nodeSelectorTerms": vec![json!({}); 1000]});
        let mut pod = json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: terms}}}});
        let many = Change::RequireNodes(vec![pool().remove(0); 1000]);
        assert_eq!(
            apply(&mut pod, vec![many]).unwrap_err(),
            "it leaves a pod of more than 1536 KiB"
        );
    }

    #[test]
    fn a_users_value_stays_unless_the_change_overwrites() {
        let mut pod = json!({"spec": {"containers": [{"name": "app", "env": [{"name": "A", "value": "own"}]}]}});
        for (overwrite, expected) in [(false, "own"), (true, "new")] {
            apply(&mut pod, vec![env(r#"{"name": "A", "value": "new"}"#, overwrite)]).unwrap();
            assert_eq!(
                pod["spec"]["containers"][0]["env"],
                json!([{"name": "A", "value": expected}])
            );
        }
    }

    #[test]
    fn containers_that_ask_to_be_first_keep_their_order_in_each_list() {
        let new = |name: &str, role, first| {
            Change::Container(NewContainer { role, first, json: json!({"name": name}).to_string() })
        };
        let changes = vec![
            new("proxy", ContainerRole::Sidecar, true),
            new("agent", ContainerRole::App, true),
            new("ship", ContainerRole::Sidecar, false),
            new("fetch", ContainerRole::Init, true),
            new("viewer", ContainerRole::App, true),
        ];
        let mut pod = json!({"spec": {
            "initContainers": [{"name": "earlier"}, {"name": "migrate"}],
            "containers": [{"name": "app"}],
        }});
        super::apply(&mut pod, changes, &["earlier".into()], |_| false).unwrap();

        let view = berth_objects::PodView::parse(&pod).unwrap();
        let names: Vec<&str> = view.containers().map(|(_, each)| each.name.as_str()).collect();
        assert_eq!(
            names,
            ["earlier", "proxy", "fetch", "migrate", "ship", "agent", "viewer", "app"]
        );
    }

    #[test]
    fn variables_are_ordered_in_init_containers_and_in_a_sidecar_of_the_same_answer() {
        let url = json!({"name": "URL", "value": "$(HOST)"});
        let host = json!({"name": "HOST", "value": "h"});
        let set_host = |container: &str| {
            let json = host.to_string();
            Change::Env(ContainerItem { container: container.into(), json, overwrite: false })
        };
        let json = json!({"name": "proxy", "env": [url]}).to_string();
        let sidecar = NewContainer { role: ContainerRole::Sidecar, first: false, json };
        let mut pod = json!({"spec": {"initContainers": [{"name": "migrate", "env": [url]}]}});

        let changes = vec![Change::Container(sidecar), set_host("migrate"), set_host("proxy")];
        apply(&mut pod, changes).unwrap();
        assert_eq!(pod["spec"]["initContainers"][0]["env"], json!([host, url]));
        assert_eq!(pod["spec"]["initContainers"][1]["env"], json!([host, url]));
    }

    #[test]
    fn only_a_default_that_may_hide_env_from_is_warned_about() {
        let app = json!({
            "name": "app",
            "envFrom": [{"prefix": "DB_", "secretRef": {"name": "database"}}],
            "env": [{"name": "DB_OWN"}],
        });
        let changes = vec![
            env(r#"{"name": "DB_HOST"}"#, false),
            env(r#"{"name": "DB_OWN"}"#, false),
            env(r#"{"name": "DB_FORCED"}"#, true),
            env(r#"{"name": "OTHER"}"#, false),
        ];
        let mut pod = json!({"spec": {"containers": [app]}});
        let injected = super::apply(&mut pod, changes, &[], |_| false).unwrap();
        assert_eq!(injected.hiding_variables, ["DB_HOST in app"]);
    }

    #[test]
    fn required_nodes_narrow_every_term_and_widen_none() {
        let zone = json!({"key": "zone", "operator": "Exists"});
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [zone]}, {}]});
        let mut pod = json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: terms}}}});
        apply(&mut pod, vec![Change::RequireNodes(pool())]).unwrap();
        assert_eq!(
            pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"],
            json!([{"matchExpressions": [zone, {"key": "pool", "operator": "Exists"}]}, {}])
        );
    }
}
