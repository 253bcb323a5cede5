//! Turns the queues of Kueue, Volcano and KAI into Tenants, and ValidatingAdmissionPolicies into
//! ClusterPolicies. Lists what that leaves out.

mod admission_policy;
mod draft;
mod foreign;
mod kai;
mod kueue;
mod volcano;

use std::collections::HashMap;

use berth_engine::DEFAULT_TENANT;
use berth_files::{Document, InputError};
use berth_policy_kinds::Tenant;
use serde_json::Value;

use crate::draft::Draft;
use crate::foreign::Foreign;

pub struct Import {
    pub objects: Vec<Value>,
    /// What was not carried over, each with the object that it is about.
    pub notes: Vec<String>,
}

pub fn import(documents: Vec<Document>) -> Result<Import, InputError> {
    let mut all = Foreign::read_all(documents)?;
    let mut drafts = kueue::drafts(&mut all)?;
    for object in &mut all {
        match (object.group.as_str(), object.kind.as_str()) {
            (volcano::GROUP, "Queue") => drafts.extend(volcano::draft(object)?),
            (kai::GROUP, "Queue") => drafts.push(kai::draft(object)?),
            _ => {}
        }
    }
    let policies = admission_policy::cluster_policies(&mut all)?;
    let mut notes = Vec::from_iter(all.into_iter().flat_map(Foreign::into_notes));
    let mut places = HashMap::new();
    for Draft { name, place, .. } in &drafts {
        if let Some(first) = places.insert(name, place) {
            let problem = format!("it and {first} would both be the Tenant {name}; rename one");
            return Err(InputError::new(place, problem));
        }
    }
    let mut objects = Vec::new();
    for draft in &drafts {
        if let Some(parent) = draft.parent.as_ref().filter(|name| !places.contains_key(name)) {
            notes.push(format!("{}: its parent {parent} is not in the input", draft.place));
        }
        if draft.name == DEFAULT_TENANT {
            let note = "as the Tenant default, it also takes the pods of every namespace that no Tenant lists";
            notes.push(format!("{}: {note}", draft.place));
        }
        let object = draft.to_object();
        Tenant::parse(&object).map_err(|error| {
            InputError::new(&draft.place, format!("its Tenant would be refused: {error}"))
        })?;
        objects.push(object);
    }
    objects.extend(policies);
    Ok(Import { objects, notes })
}
