//! The nodes over time: what runs and until when, what is held or booked, and when waiting workloads start.

use std::collections::BTreeMap;

use berth_engine::{Engine, NodeId, NodeState, Pod, Timestamp};
use berth_policy_kinds::WaitingPod;
use serde::Serialize;
use serde_json::{Value, json};

use crate::objects::{PageQuery, first_rows};
use crate::{DataSource, Viewer, nodes, queue};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum BarKind {
    Booked,
    Held,
    Running,
    Waiting,
}

/// One workload's pods on one node, or one Reservation.
#[derive(Serialize)]
struct Bar {
    kind: BarKind,
    label: String,
    /// The namespace and name of its first pod, if the viewer sees that.
    pod: Option<(String, String)>,
    pods: usize,
    #[serde(flatten)]
    times: Times,
}

/// A time is `None` if it is not known.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
struct Times {
    start: Option<Timestamp>,
    likely_end: Option<Timestamp>,
    /// The latest end of what runs, or the latest start of what waits.
    latest: Option<Timestamp>,
}

impl Times {
    /// For a pod that has not started. Its time limit gives its end.
    fn planned(engine: &Engine, pod: &Pod, start: Option<Timestamp>) -> Self {
        let limit = engine.inventory().quota().tree().time_limit_of(pod);
        let likely_end = start.zip(limit).map(|(start, limit)| start.saturating_add(limit));
        Self { start, likely_end, latest: None }
    }

    /// From the first start to the last end.
    fn spanning(self, other: Self) -> Self {
        let later = |one: Option<Timestamp>, other: Option<Timestamp>| Some(one?.max(other?));
        Self {
            start: self.start.min(other.start),
            likely_end: later(self.likely_end, other.likely_end),
            latest: later(self.latest, other.latest),
        }
    }
}

/// The bars of one row, by kind, namespace and workload.
#[derive(Default)]
struct Bars(BTreeMap<(BarKind, String, String), Bar>);

impl Bars {
    /// A workload's pods make one bar.
    fn add(&mut self, viewer: &Viewer, kind: BarKind, pod: &Pod, times: Times) {
        let has_owner = !pod.workload.is_empty() && !pod.workload.starts_with("Pod/");
        let name = match &pod.gang {
            _ if has_owner => &pod.workload,
            Some(gang) => &gang.name,
            None => &pod.name,
        };
        let is_seen = viewer.sees(&pod.namespace);
        let bar =
            self.0.entry((kind, pod.namespace.clone(), name.clone())).or_insert_with(|| Bar {
                kind,
                label: if is_seen {
                    format!("{}/{name}", pod.namespace)
                } else {
                    "another namespace".into()
                },
                pod: (is_seen && !pod.is_expected)
                    .then(|| (pod.namespace.clone(), pod.name.clone())),
                pods: 0,
                times,
            });
        bar.pods += 1;
        bar.times = bar.times.spanning(times);
    }

    fn into_list(self) -> Vec<Bar> {
        self.0.into_values().collect()
    }
}

struct Row<'a> {
    on: &'a NodeState,
    bars: Vec<Bar>,
}

fn node_rows<'a>(engine: &'a Engine, viewer: &Viewer, query: &PageQuery) -> Vec<Row<'a>> {
    let is_shown = |pod: &Pod| {
        if viewer.sees(&pod.namespace) {
            query.covers(&pod.namespace)
        } else {
            // Others' bars have no names, and a filter by namespace would tell whose they are.
            viewer.sees_nodes && query.namespace.is_none()
        }
    };
    let mut by_node: BTreeMap<NodeId, Bars> = BTreeMap::new();
    for (pod, node, start) in engine.holds().filter(|(pod, ..)| viewer.sees_nodes && is_shown(pod))
    {
        by_node.entry(node).or_default().add(
            viewer,
            BarKind::Held,
            pod,
            Times::planned(engine, pod, start),
        );
    }
    let mut bookings: BTreeMap<&str, Vec<Bar>> = BTreeMap::new();
    for booking in
        engine.bookings().iter().filter(|own| viewer.sees_nodes && own.end > engine.now())
    {
        for node in &booking.nodes {
            bookings.entry(node).or_default().push(Bar {
                kind: BarKind::Booked,
                label: format!("Reservation {}", booking.name),
                pod: None,
                pods: 0,
                times: Times {
                    start: Some(booking.start),
                    likely_end: Some(booking.end),
                    latest: None,
                },
            });
        }
    }
    let mut rows = Vec::new();
    for (id, on) in nodes::in_order(engine.inventory()) {
        let mut bars = by_node.remove(&id).unwrap_or_default();
        let jobs = on
            .residents
            .values()
            .filter(|each| !each.pod.is_daemon() && each.pod.held_slot.is_none());
        for each in jobs.filter(|each| is_shown(&each.pod)) {
            let times = Times {
                start: Some(each.since),
                likely_end: engine.likely_end(each),
                latest: engine.latest_end(each),
            };
            bars.add(viewer, BarKind::Running, &each.pod, times);
        }
        let mut bars = bars.into_list();
        bars.splice(..0, bookings.remove(on.node.name.as_str()).unwrap_or_default());
        let pool = if viewer.sees_nodes { nodes::pool_of(&on.node, query) } else { "" };
        let texts = bars.iter().map(|bar| bar.label.as_str()).chain([on.node.name.as_str(), pool]);
        if (viewer.sees_nodes || !bars.is_empty()) && query.finds(&Vec::from_iter(texts)) {
            rows.push(Row { on, bars });
        }
    }
    // Only the first rows are shown, so those with plans come first, and idle nodes last.
    rows.sort_by_key(|row| {
        row.bars.first().map_or(2, |bar| u8::from(bar.kind == BarKind::Running))
    });
    rows
}

fn waiting_bars(source: &dyn DataSource, engine: &Engine, query: &PageQuery) -> Vec<Bar> {
    let (viewer, mut bars) = (source.viewer(), Bars::default());
    for WaitingPod { pod, estimate, .. } in queue::waiting_pods(source) {
        if viewer.sees(&pod.namespace) && query.finds_pod(&pod, &[]) {
            let start = estimate.as_ref().map(|own| own.likely_start.0);
            let latest = estimate.and_then(|own| own.latest_start).map(|own| own.0);
            bars.add(
                viewer,
                BarKind::Waiting,
                &pod,
                Times { latest, ..Times::planned(engine, &pod, start) },
            );
        }
    }
    let mut bars = bars.into_list();
    bars.sort_by_key(|bar| bar.times.start.unwrap_or(Timestamp::MAX));
    bars
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Value {
    let engine = source.engine();
    let row = |Row { on, bars }: Row| json!({"name": on.node.name, "bars": bars});
    json!({
        "nodes": first_rows(node_rows(&engine, source.viewer(), query), row),
        "waiting": first_rows(waiting_bars(source, &engine, query), |bar| bar),
    })
}
