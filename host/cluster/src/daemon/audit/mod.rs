//! The leader audits the objects that exist, one namespace at a time and within a share of a core.

mod reports;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_admission::{Admission, Auditor, Finding, Requester};
use berth_objects::{Time, group_and_version};
use berth_policy::{PolicySet, now};
use serde_json::Value;

use self::reports::Reports;
use super::Shared;
use crate::discovery::{self, Served};

const TICK: Duration = Duration::from_secs(1);
/// Policies often change several at a time, and each audit lists every object.
const AFTER_A_CHANGE: Duration = Duration::from_secs(60);
/// The audit rests 19 times as long as it works, which holds it to a twentieth of a core.
const REST_PER_WORK: u32 = 19;
const LONGEST_STRETCH: Duration = Duration::from_millis(20);

/// Of the findings that are kept for the dashboard: of one kind in one namespace, and of all.
const MAX_FINDINGS_IN_A_NAMESPACE: usize = 200;
const MAX_FINDINGS: usize = 20_000;

/// The most pressing findings of the last audit: by group and plural, and then by namespace.
#[derive(Default)]
pub(super) struct Findings(pub BTreeMap<(String, String), BTreeMap<String, Vec<Finding>>>);

impl Findings {
    fn keep(&mut self, kind: &Served, namespace: &str, found: &[Finding]) {
        let kept: usize = self.0.values().flat_map(BTreeMap::values).map(Vec::len).sum();
        let mut found = found.to_vec();
        found.sort_by_key(|each| Reverse(each.outcome));
        found.truncate(MAX_FINDINGS_IN_A_NAMESPACE.min(MAX_FINDINGS - kept));
        for each in &mut found {
            each.message = format!("{:.1024}", each.message);
        }
        if !found.is_empty() {
            let key = (group_and_version(&kind.api_version).0.into(), kind.plural.clone());
            self.0.entry(key).or_default().insert(namespace.into(), found);
        }
    }
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let Some(interval) = shared.config.audit_interval else { return std::future::pending().await };
    let (mut seen, mut due) = (PolicySet::default(), Instant::now() + interval);
    loop {
        tokio::time::sleep(TICK).await;
        let policies = {
            let state = shared.state.lock();
            state.acting_term().map(|_| state.scheduler.policies().clone())
        };
        let Some(policies) = policies else { continue };
        if !policies.is_same(&seen) {
            (seen, due) = (policies.clone(), due.min(Instant::now() + AFTER_A_CHANGE));
        }
        if Instant::now() >= due {
            if let Err(problem) = audit(shared, policies.twins(|_| true)).await {
                tracing::warn!("the audit did not finish: {problem}");
            }
            due = Instant::now() + interval;
        }
    }
}

async fn audit(shared: &Arc<Shared>, policies: PolicySet) -> Result<(), String> {
    let at = Time(now() / 1000 * 1000);
    let mut auditor = Auditor::new(&policies, |_| true, at);
    let mut kinds = Vec::new();
    for (rule, ids) in auditor.kinds(&policies) {
        match discovery::find(&shared.api, &rule).await {
            Ok(served) => kinds.extend(served.map(|served| (served, ids))),
            Err(error) => auditor.note_incomplete(&ids, &format!("cannot find {rule}: {error}")),
        }
    }
    let (mut reports, mut kept) = (Reports::find(shared, at).await, Findings::default());
    let namespaces = Vec::from_iter(shared.state.lock().scheduler.namespaces().0.keys().cloned());
    let namespaces =
        namespaces.into_iter().filter(|name| !shared.config.exempt_namespaces.contains(name));
    // The empty name stands for the objects that are in none.
    for namespace in namespaces.chain([String::new()]) {
        let (passed_before, mut findings) = (passed(&auditor), Vec::new());
        let reaches =
            |id: &String| policies.get(id).is_some_and(|own| own.policy.reaches(&namespace));
        let is_here = |(served, ids): &&(Served, Vec<String>)| {
            served.is_namespaced != namespace.is_empty() && ids.iter().any(reaches)
        };
        for (served, ids) in kinds.iter().filter(is_here) {
            let mut objects = match served.list(&shared.api, &namespace).await {
                Ok(objects) => objects,
                Err(error) => {
                    let advice = if error.code() == Some(403) {
                        "; add the kind to the chart's audit.rules"
                    } else {
                        ""
                    };
                    auditor.note_incomplete(
                        ids,
                        &format!("cannot list {}: {error}{advice}", served.plural),
                    );
                    continue;
                }
            };
            if served.api_version == "v1" && served.kind == "Namespace" {
                objects.retain(|each| {
                    !shared
                        .config
                        .exempt_namespaces
                        .iter()
                        .any(|name| each["metadata"]["name"] == *name)
                });
            }
            let earlier = findings.len();
            auditor = judge(shared, &policies, auditor, &namespace, objects, &mut findings).await?;
            kept.keep(served, &namespace, &findings[earlier..]);
        }
        reports.write(&namespace, passed(&auditor) - passed_before, findings).await;
    }
    reports.delete_the_rest().await;
    let mut state = shared.state.lock();
    state.findings = Arc::new(kept);
    for (id, summary) in auditor.summaries {
        if let Some(record) = state.policies.get_mut(&id) {
            record.audit = Some(summary);
        }
    }
    Ok(())
}

fn passed(auditor: &Auditor) -> u64 {
    auditor.summaries.values().map(|each| each.passed).sum()
}

/// In short stretches, with a rest after each.
async fn judge(
    shared: &Arc<Shared>,
    policies: &PolicySet,
    mut auditor: Auditor,
    namespace: &str,
    objects: Vec<Value>,
    findings: &mut Vec<Finding>,
) -> Result<Auditor, String> {
    let mut objects = objects.into_iter();
    while objects.len() > 0 {
        if shared.state.lock().acting_term().is_none() {
            return Err("this replica no longer leads".into());
        }
        let policies = policies.clone();
        let stretch = move |admission: &Admission| {
            let admission = Admission {
                policies: &policies,
                requester: Requester::auditor(),
                ..admission.clone()
            };
            let (began, mut found) = (Instant::now(), Vec::new());
            while began.elapsed() < LONGEST_STRETCH
                && let Some(object) = objects.next()
            {
                found.extend(auditor.judge(&admission, object));
            }
            (auditor, objects, found, began.elapsed())
        };
        let (found, worked);
        (auditor, objects, found, worked) = shared.admitting(namespace, stretch).await?;
        findings.extend(found);
        tokio::time::sleep(worked * REST_PER_WORK).await;
    }
    Ok(auditor)
}
