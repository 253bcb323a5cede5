//! Every workload that a cluster lists, for the command line and the dashboard alike.

use std::collections::HashMap;

use berth_objects::PodGroupApi;
use berth_objects::json::{given, text};
use serde_json::Value;

use crate::{Declarations, Summary, WorkloadKind, WorkloadKinds, summarize};

/// Each of these has one child at a time, which has its pods.
const WRAPPERS: [&str; 2] = ["RayJob", "TrainJob"];

/// The groups, and each workload with its kind.
pub struct Declared<'a> {
    kinds: &'a WorkloadKinds,
    pub declarations: Declarations,
    pub workloads: Vec<(&'a WorkloadKind, Value)>,
}

impl<'a> Declared<'a> {
    /// `list` takes an API version and a plural.
    pub fn read<E>(
        kinds: &'a WorkloadKinds,
        list: impl Fn(&str, &str) -> Result<Vec<Value>, E>,
    ) -> Result<Self, E> {
        let mut declarations = Declarations::default();
        for api in PodGroupApi::ALL {
            let objects = list(api.version(), api.names().1)?;
            for group in objects.iter().filter_map(|each| api.parse(each).ok()).flatten() {
                declarations.set_group(api, &group.key.clone(), Some(group));
            }
        }
        let mut workloads = Vec::new();
        for kind in kinds.iter() {
            workloads
                .extend(list(&kind.api_version, &kind.plural)?.into_iter().map(|own| (kind, own)));
        }
        for (kind, object) in &workloads {
            let [namespace, name] =
                ["namespace", "name"].map(|field| text(&object["metadata"][field]));
            declarations
                .set_workload(&kind.key(&namespace, &name), Some(kinds.outline(kind, object)));
        }
        Ok(Self { kinds, declarations, workloads })
    }

    /// In order of namespace, kind and name.
    pub fn summaries(self, pods: &[Value], tasks: &[Value]) -> Vec<Summary> {
        let mut all = summarize(self.kinds, self.declarations, &self.workloads, pods);
        let of_tasks = all.extract_if(.., |each| each.kind == "Task");
        let mut by_name = HashMap::<_, _>::from_iter(
            of_tasks.map(|each| ((each.namespace.clone(), each.name.clone()), each)),
        );
        for task in tasks {
            let key = ["namespace", "name"].map(|field| text(&task["metadata"][field])).into();
            let of_pods = by_name.remove(&key).unwrap_or_default();
            all.push(of_task(task, key, of_pods));
        }
        all.extend(by_name.into_values());
        stand_in_for_children(&mut all);
        all.sort_by_cached_key(|each| {
            (each.namespace.clone(), each.kind.clone(), each.name.clone())
        });
        all
    }
}

impl Summary {
    /// Whether it is berth's, and has a row of its own in a list.
    pub fn is_listed(&self) -> bool {
        // A CronJob's runs are listed, and what any other workload makes is part of that.
        let is_top = self.kind != "CronJob"
            && self.parent.as_ref().is_none_or(|own| own.starts_with("CronJob/"));
        let is_part_of_a_group =
            self.kind == "StatefulSet" && self.count(|role| role.placed + role.waiting) == 0;
        self.is_berths && is_top && !is_part_of_a_group
    }
}

/// A Task's status knows more than its pods, of which it may have none.
fn of_task(task: &Value, (namespace, name): (String, String), of_pods: Summary) -> Summary {
    Summary {
        key: format!("{namespace}/Task/{name}"),
        kind: "Task".into(),
        state: given(&task["status"]["phase"]).unwrap_or("Queued".into()),
        reason: given(&task["status"]["message"]).or(of_pods.reason.clone()),
        groups: 1,
        is_berths: true,
        namespace,
        name,
        ..of_pods
    }
}

fn stand_in_for_children(all: &mut [Summary]) {
    for at in (0..all.len()).filter(|at| WRAPPERS.contains(&&*all[*at].kind)).collect::<Vec<_>>() {
        let Summary { kind, namespace, name, state, .. } = all[at].clone();
        let title = Some(format!("{kind}/{name}"));
        let is_child = |each: &&Summary| {
            each.namespace == namespace && each.parent == title && each.kind != "Job"
        };
        if let Some(child) = all.iter().find(is_child).cloned() {
            let state = if matches!(&*state, "Finished" | "Suspended") {
                state
            } else {
                child.state.clone()
            };
            all[at] = Summary { kind, name, state, parent: None, ..child };
        }
    }
}
