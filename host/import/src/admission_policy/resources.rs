//! `resourceRules` and `excludeResourceRules`, as kinds and a condition on names.

use std::collections::{BTreeMap, BTreeSet};

use berth_files::InputError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::kinds::{KnownKind, KnownKinds};
use crate::draft::without_empty_fields;
use crate::foreign::Foreign;

const OPERATIONS: [&str; 3] = ["CREATE", "UPDATE", "DELETE"];
const ANY: &str = "*";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    operations: Vec<String>,
    resources: Vec<String>,
    resource_names: BTreeSet<String>,
    scope: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    group: String,
    kind: String,
    operation: &'static str,
}

/// The objects of a kind that are meant, by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Names {
    Only(BTreeSet<String>),
    AllBut(BTreeSet<String>),
}

#[derive(Clone, Default)]
pub(super) struct Resources {
    requests: BTreeMap<Request, Names>,
    /// By group and kind, where a rule says in which version its expressions see the objects.
    versions: BTreeMap<(String, String), String>,
}

impl Resources {
    /// `unlisted` is what is meant if there are no `resourceRules`.
    pub fn read(
        object: &mut Foreign,
        path: &str,
        known: &KnownKinds,
        unlisted: Self,
    ) -> Result<Self, InputError> {
        let included: Vec<Rule> =
            object.take(&format!("{path}.resourceRules"))?.unwrap_or_default();
        let excluded: Vec<Rule> =
            object.take(&format!("{path}.excludeResourceRules"))?.unwrap_or_default();
        let mut resources = if included.is_empty() { unlisted } else { Self::default() };
        for (at, rule) in included.iter().enumerate() {
            resources.include(rule, known);
            for loss in rule.losses(known) {
                object.note(format_args!("spec.{path}.resourceRules[{at}]: {loss}"));
            }
        }
        for rule in &excluded {
            for kind in known.iter().filter(|kind| rule.covers(kind)) {
                for request in rule.requests(kind) {
                    if let Some(names) = resources.requests.get_mut(&request) {
                        *names = names.and(&rule.names().negated());
                    }
                }
            }
        }
        resources.requests.retain(|_, names| !names.is_none());
        Ok(resources)
    }

    fn include(&mut self, rule: &Rule, known: &KnownKinds) {
        for kind in known.iter().filter(|kind| rule.covers(kind) && kind.can_be_matched()) {
            for request in rule.requests(kind) {
                let names = self.requests.entry(request).or_insert(Names::Only(BTreeSet::new()));
                *names = names.or(&rule.names());
            }
            // With a wildcard, most kinds would not have the version.
            if let [version] = &rule.api_versions[..]
                && version != ANY
                && !rule.has_a_wildcard()
            {
                let key = (kind.group.clone(), kind.kind.clone());
                self.versions.entry(key).or_insert_with(|| version.clone());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// The versions are those of `self`.
    pub fn and(&self, other: &Self) -> Self {
        let mut requests = BTreeMap::new();
        for (request, names) in &self.requests {
            let both = other.requests.get(request).map(|others| names.and(others));
            if let Some(both) = both.filter(|both| !both.is_none()) {
                requests.insert(request.clone(), both);
            }
        }
        Self { requests, versions: self.versions.clone() }
    }

    /// The items of `match.kinds`.
    pub fn kind_rules(&self) -> Vec<Value> {
        let mut by_kind: BTreeMap<(String, String), Vec<&str>> = BTreeMap::new();
        for Request { group, kind, operation } in self.requests.keys() {
            by_kind.entry((group.clone(), kind.clone())).or_default().push(operation);
        }
        let mut rules = Vec::new();
        for (key, mut operations) in by_kind {
            operations.sort_by_key(|own| OPERATIONS.iter().position(|known| known == own));
            rules.push(without_empty_fields(json!({
                "group": key.0,
                "kind": key.1,
                "version": self.versions.get(&key),
                "operations": operations,
            })));
        }
        rules
    }

    /// An item of `match.conditions`, if some rule has `resourceNames`.
    pub fn condition_on_names(&self) -> Option<Value> {
        let mut by_names: BTreeMap<&Names, Vec<String>> = BTreeMap::new();
        for (Request { group, kind, operation }, names) in &self.requests {
            by_names.entry(names).or_default().push(format!("{operation} {group}/{kind}"));
        }
        let mut clauses = Vec::new();
        for (names, requests) in &by_names {
            let Some(test) = names.to_cel() else { continue };
            if by_names.len() == 1 {
                clauses.push(test);
            } else {
                let request =
                    "request.operation + ' ' + request.kind.group + '/' + request.kind.kind";
                clauses.push(format!("(!({request} in {}) || {test})", json!(requests)));
            }
        }
        let condition = json!({"name": "resource-names", "expression": clauses.join(" && ")});
        (!clauses.is_empty()).then_some(condition)
    }
}

fn lists(written: &[String], wanted: &str) -> bool {
    written.iter().any(|own| own == wanted || own == ANY)
}

/// The resource of an entry such as `pods` or `pods/*`. `None` if it means only a subresource.
fn main_resource(entry: &str) -> Option<&str> {
    match entry.split_once('/') {
        None => Some(entry),
        Some((resource, ANY)) => Some(resource),
        Some(_) => None,
    }
}

impl Rule {
    fn covers(&self, kind: &KnownKind) -> bool {
        let is_in_scope = match self.scope.as_deref() {
            Some("Namespaced") => kind.is_namespaced,
            Some("Cluster") => !kind.is_namespaced,
            _ => true,
        };
        let mut resources = self.resources.iter().filter_map(|entry| main_resource(entry));
        is_in_scope
            && lists(&self.api_groups, &kind.group)
            && resources.any(|own| own == kind.plural || own == ANY)
    }

    fn has_a_wildcard(&self) -> bool {
        let mut resources = self.resources.iter().filter_map(|entry| main_resource(entry));
        lists(&self.api_groups, ANY) || resources.any(|own| own == ANY)
    }

    fn requests(&self, kind: &KnownKind) -> impl Iterator<Item = Request> {
        let operations = OPERATIONS.into_iter().filter(|own| lists(&self.operations, own));
        operations.map(|operation| Request {
            group: kind.group.clone(),
            kind: kind.kind.clone(),
            operation,
        })
    }

    fn names(&self) -> Names {
        if self.resource_names.is_empty() {
            return Names::AllBut(BTreeSet::new());
        }
        Names::Only(self.resource_names.clone())
    }

    /// What it matches and berth will not.
    fn losses(&self, known: &KnownKinds) -> Vec<String> {
        let mut losses = Vec::new();
        if self.has_a_wildcard() {
            losses.push(
                "* covers only the built-in kinds that berth can match, and the \
                 CustomResourceDefinitions in the input"
                    .into(),
            );
        }
        for operation in &self.operations {
            if operation != ANY && !OPERATIONS.contains(&operation.as_str()) {
                losses.push(format!("the operation {operation} is left out"));
            }
        }
        for entry in &self.resources {
            if entry.contains('/') {
                losses.push(format!("berth matches no subresources, such as {entry}"));
            }
            let Some(resource) = main_resource(entry).filter(|own| *own != ANY) else { continue };
            let is_it =
                |own: &&KnownKind| own.plural == resource && lists(&self.api_groups, &own.group);
            match known.iter().find(is_it) {
                Some(kind) if kind.can_be_matched() => {}
                Some(_) => losses.push(format!("{resource} is left out, since no policy can match it")),
                None => losses.push(format!(
                    "{resource} is left out; if it is a custom resource, add its CustomResourceDefinition to the input"
                )),
            }
        }
        losses
    }
}

impl Names {
    fn is_none(&self) -> bool {
        matches!(self, Self::Only(names) if names.is_empty())
    }

    fn negated(&self) -> Self {
        match self {
            Self::Only(names) => Self::AllBut(names.clone()),
            Self::AllBut(names) => Self::Only(names.clone()),
        }
    }

    fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Only(a), Self::Only(b)) => Self::Only(a & b),
            (Self::AllBut(a), Self::AllBut(b)) => Self::AllBut(a | b),
            (Self::Only(kept), Self::AllBut(dropped))
            | (Self::AllBut(dropped), Self::Only(kept)) => Self::Only(kept - dropped),
        }
    }

    fn or(&self, other: &Self) -> Self {
        self.negated().and(&other.negated()).negated()
    }

    /// `None` for every name. A request has no name while the object has only a `generateName`.
    fn to_cel(&self) -> Option<String> {
        let test = |names| format!("request.?name.orValue('') in {}", json!(names));
        match self {
            Self::Only(names) => Some(test(names)),
            Self::AllBut(names) if names.is_empty() => None,
            Self::AllBut(names) => Some(format!("!({})", test(names))),
        }
    }
}
