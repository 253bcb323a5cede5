//! An audit's findings as the PolicyReports of Kubernetes' policy working group, where those kinds exist.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use berth_admission::{Finding, Outcome};
use berth_objects::Time;
use berth_objects::json::text;
use berth_policy_kinds::KindRule;
use http::Method;
use serde_json::{Value, json};

use crate::daemon::Shared;
use crate::discovery::{self, Served};

const GROUP: &str = "wgpolicyk8s.io";
const MANAGER_LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "berth");
/// So many of the longest results still fit in an object.
const MAX_RESULTS: usize = 500;

/// One for each namespace that has anything to report, and one for the objects that are in none.
pub(super) struct Reports<'a> {
    shared: &'a Shared,
    at: Time,
    kinds: Vec<Served>,
    /// By namespace.
    written: BTreeSet<String>,
}

impl<'a> Reports<'a> {
    pub async fn find(shared: &'a Shared, at: Time) -> Self {
        let mut kinds = Vec::new();
        for kind in ["PolicyReport", "ClusterPolicyReport"] {
            kinds.extend(
                discovery::find(&shared.api, &KindRule::new(GROUP, kind)).await.ok().flatten(),
            );
        }
        Self { shared, at, kinds, written: BTreeSet::new() }
    }

    fn name(&self) -> String {
        format!("{}-audit", self.shared.config.scheduler_name)
    }

    pub async fn write(&mut self, namespace: &str, passed: u64, mut findings: Vec<Finding>) {
        let kind = self.kinds.iter().find(|each| each.is_namespaced != namespace.is_empty());
        let Some(kind) = kind.filter(|_| passed > 0 || !findings.is_empty()) else { return };
        let mut summary = json!({"pass": passed});
        for word in ["fail", "warn", "error", "skip"] {
            summary[word] =
                findings.iter().filter(|each| result_of(each.outcome) == word).count().into();
        }
        findings.sort_by_key(|each| Reverse(each.outcome));
        let results = findings.iter().take(MAX_RESULTS).map(|each| self.result(each));
        let report = json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {"name": self.name(), "labels": {MANAGER_LABEL.0: MANAGER_LABEL.1}},
            "summary": summary,
            "results": Value::from_iter(results),
        });
        if let Err(error) = self
            .shared
            .api
            .merge_or_create(&kind.collection(namespace), &self.name(), &report)
            .await
        {
            tracing::warn!(namespace, "cannot write the audit's {}: {error}", kind.kind);
        }
        self.written.insert(namespace.into());
    }

    fn result(&self, finding: &Finding) -> Value {
        let Finding { policy, outcome, api_version, kind, namespace, name, uid, message } = finding;
        let lead = if *outcome == Outcome::Changed { "it would be changed: " } else { "" };
        json!({
            "source": "berth",
            "policy": policy,
            "result": result_of(*outcome),
            "message": format!("{lead}{message:.1024}"),
            "scored": true,
            "timestamp": {"seconds": self.at.0 / 1000, "nanos": 0},
            "resources": [{"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid.as_deref().unwrap_or_default()}],
        })
    }

    /// Those of earlier audits, for namespaces that now have nothing to report.
    pub async fn delete_the_rest(&self) {
        for kind in &self.kinds {
            let all = self
                .shared
                .api
                .list(&kind.collection(""), Some(MANAGER_LABEL))
                .await
                .unwrap_or_default();
            for report in all.iter().filter(|each| each["metadata"]["name"] == self.name()) {
                let namespace = text(&report["metadata"]["namespace"]);
                if !self.written.contains(&namespace) {
                    let path = format!("{}/{}", kind.collection(&namespace), self.name());
                    self.shared.api.send(Method::DELETE, &path, &Value::Null).await.ok();
                }
            }
        }
    }
}

fn result_of(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Refused | Outcome::Changed => "fail",
        Outcome::Warned => "warn",
        Outcome::Failed => "error",
        Outcome::Excepted => "skip",
    }
}
