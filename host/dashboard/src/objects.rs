//! What a page asks for, and the objects that answer it.

use berth_engine::Pod;
use berth_objects::{DEFAULT_NAMESPACE, Kind, check_label, check_name};
use berth_server::{ApiError, ObjectName};
use berth_tasks::history::Searched;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::DataSource;

const MAX_ROWS: usize = 200;
const MAX_SEARCH_WORDS: usize = 8;
const MAX_SEARCH_BYTES: usize = 320;

#[derive(Deserialize)]
pub(crate) struct PageQuery {
    pub namespace: Option<String>,
    /// Of a workload.
    pub kind: Option<String>,
    pub name: Option<String>,
    pub node: Option<String>,
    pub container: Option<String>,
    pub rank: Option<u32>,
    pub attempt: Option<u32>,
    /// The node label that names a pool.
    pub pool: Option<String>,
    /// Which of a page's views.
    pub show: Option<String>,
    /// The column that results are sorted by, and whether the greatest is `first`.
    pub sort: Option<String>,
    pub first: Option<String>,
    search: Option<String>,
}

impl PageQuery {
    pub fn check(&self) -> Result<(), ApiError> {
        let mut texts = self.search.iter().chain(&self.pool);
        if texts.any(|own| {
            own.len() > MAX_SEARCH_BYTES || own.split_whitespace().count() > MAX_SEARCH_WORDS
        }) {
            return Err(ApiError::Invalid(format!(
                "search for at most {MAX_SEARCH_WORDS} words, in {MAX_SEARCH_BYTES} bytes"
            )));
        }
        // These go into the paths of a cluster's API.
        self.namespace.iter().try_for_each(|own| check_label("namespace", own))?;
        Ok(self.container.iter().try_for_each(|own| check_label("container", own))?)
    }

    pub fn object(&self, kind: Kind) -> Result<ObjectName, ApiError> {
        let name = self.name.as_ref().ok_or_else(|| ApiError::Invalid("give a name".into()))?;
        check_name("name", name)?;
        Ok(ObjectName::new(kind, self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE), name))
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// Whether each word of the search is in one of the texts.
    pub fn finds(&self, texts: &[&str]) -> bool {
        let holds = |text: &str, word: &str| {
            text.as_bytes()
                .windows(word.len())
                .any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
        };
        self.words().all(|word| texts.iter().any(|text| holds(text, word)))
    }

    /// By its names, its owners and its labels, and by some further texts.
    pub fn finds_pod(&self, pod: &Pod, further: &[&str]) -> bool {
        if !self.covers(&pod.namespace) {
            return false;
        } else if !self.is_a_search() {
            return true;
        }
        let gang = pod.gang.as_ref().map(|own| &own.name);
        let names = [&pod.name, &pod.workload].into_iter().chain(gang);
        let mut texts = Vec::from_iter(names.map(|name| format!("{}/{name}", pod.namespace)));
        texts.extend(pod.labels.iter().map(|(key, value)| format!("{key}={value}")));
        let all = texts.iter().map(String::as_str).chain([pod.user.as_str()]);
        self.finds(&Vec::from_iter(all.chain(further.iter().copied())))
    }

    /// As `berth history` would.
    pub fn finds_job(&self, job: impl FnOnce() -> Searched) -> bool {
        !self.is_a_search() || {
            let searched = job();
            self.words().all(|word| searched.has(word))
        }
    }

    pub fn is_a_search(&self) -> bool {
        self.words().next().is_some()
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.search.iter().flat_map(|own| own.split_whitespace())
    }

    /// All of a kind that the viewer may list. `None` if it may list none.
    pub fn objects(
        &self,
        source: &dyn DataSource,
        kind: Kind,
    ) -> Result<Option<Vec<Value>>, ApiError> {
        let list = |namespace: Option<&str>| match source.list(kind, namespace) {
            Err(ApiError::Refused(_)) => Ok(None),
            // A cluster need not have every CRD.
            Err(ApiError::NotFound(_)) => Ok(Some(Vec::new())),
            other => other.map(Some),
        };
        match (&source.viewer().namespaces, &self.namespace) {
            _ if !kind.is_namespaced() => list(None),
            (Some(visible), None) => {
                let each =
                    visible.iter().map(|own| list(Some(own))).collect::<Result<Vec<_>, _>>()?;
                Ok(each.into_iter().flatten().reduce(|mut all, more| {
                    all.extend(more);
                    all
                }))
            }
            (_, asked) => list(asked.as_deref()),
        }
    }
}

/// The first rows, and how many there are.
pub(crate) fn first_rows<T, R: Serialize>(all: Vec<T>, row: impl FnMut(T) -> R) -> Value {
    json!({"total": all.len(), "rows": Vec::from_iter(all.into_iter().take(MAX_ROWS).map(row))})
}
