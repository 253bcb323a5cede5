//! Asks the API server under which version and plural it serves a kind.

use berth_objects::json::{items, text};
use berth_policy_kinds::KindRule;
use serde_json::Value;

use crate::api::{Api, ApiError, path};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Served {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

/// In the rule's version, or else the most preferred one that has the kind. `None` if there is none.
pub(crate) async fn find(api: &Api, rule: &KindRule) -> Result<Option<Served>, ApiError> {
    let mut api_versions = vec!["v1".to_owned()];
    if !rule.group.is_empty() {
        let group = get_if_there(api, &format!("/apis/{}", rule.group)).await?;
        api_versions = items(&group["versions"]).map(|each| text(&each["groupVersion"])).collect();
    }
    let is_wanted = |own: &String| {
        rule.version
            .as_deref()
            .is_none_or(|version| berth_objects::group_and_version(own).1 == version)
    };
    for api_version in api_versions.into_iter().filter(is_wanted) {
        let resources = get_if_there(api, path(&api_version, "", "").trim_end_matches('/')).await?;
        // A subresource has its parent's kind.
        let is_it = |each: &&Value| each["kind"] == rule.kind && !text(&each["name"]).contains('/');
        if let Some(found) = items(&resources["resources"]).find(is_it) {
            return Ok(Some(Served {
                api_version,
                kind: rule.kind.clone(),
                plural: text(&found["name"]),
                is_namespaced: found["namespaced"] == true,
            }));
        }
    }
    Ok(None)
}

async fn get_if_there(api: &Api, path: &str) -> Result<Value, ApiError> {
    match api.get(path).await {
        Err(error) if error.code() == Some(404) => Ok(Value::Null),
        other => other,
    }
}

impl Served {
    /// In all namespaces, if the name is empty.
    pub fn collection(&self, namespace: &str) -> String {
        path(&self.api_version, if self.is_namespaced { namespace } else { "" }, &self.plural)
    }

    /// Each with its kind, which a list leaves out.
    pub async fn list(&self, api: &Api, namespace: &str) -> Result<Vec<Value>, ApiError> {
        let mut all = api.list(&self.collection(namespace), None).await?;
        for object in all.iter_mut().filter_map(Value::as_object_mut) {
            object.insert("apiVersion".into(), self.api_version.as_str().into());
            object.insert("kind".into(), self.kind.as_str().into());
        }
        Ok(all)
    }
}
