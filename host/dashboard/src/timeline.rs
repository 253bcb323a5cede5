//! The nodes over time: what runs and until when, what is held or booked, and when waiting workloads start.

use std::collections::BTreeMap;

use berth_engine::{Engine, NodeId, NodeState, Pod, Timestamp};
use berth_policy_kinds::WaitingPod;
use serde::Serialize;
use serde_json::{Value, json};

use crate::objects::{Ask, first_rows};
use crate::{DataSource, Viewer, nodes, queue};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum BarKind {
    Booked,
    Held,
    Running,
    Waiting,
}

/// One workload's pods on one node, or one Reservation. An end is `None` if it is not known.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Bar {
    kind: BarKind,
    label: String,
    /// The namespace and name of its first pod, if the viewer sees that.
    pod: Option<(String, String)>,
    pods: usize,
    start: Option<Timestamp>,
    likely_end: Option<Timestamp>,
    /// For a waiting workload, its latest start.
    latest: Option<Timestamp>,
}

/// The bars of one row, by kind, namespace and workload.
#[derive(Default)]
struct Bars(BTreeMap<(BarKind, String, String), Bar>);

impl Bars {
    /// A workload's pods make one bar, from the first start to the last end.
    fn add(&mut self, viewer: &Viewer, kind: BarKind, pod: &Pod, times: [Option<Timestamp>; 3]) {
        let has_owner = !pod.workload.is_empty() && !pod.workload.starts_with("Pod/");
        let name = match &pod.gang {
            _ if has_owner => &pod.workload,
            Some(gang) => &gang.name,
            None => &pod.name,
        };
        let (is_seen, [start, likely_end, latest]) = (viewer.sees(&pod.namespace), times);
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
                start,
                likely_end,
                latest,
            });
        let later = |one: Option<Timestamp>, other: Option<Timestamp>| Some(one?.max(other?));
        bar.pods += 1;
        bar.start = bar.start.min(start);
        (bar.likely_end, bar.latest) =
            (later(bar.likely_end, likely_end), later(bar.latest, latest));
    }

    fn into_list(self) -> Vec<Bar> {
        self.0.into_values().collect()
    }
}

/// For a pod that has not started, by its time limit.
fn end_after(engine: &Engine, pod: &Pod, start: Option<Timestamp>) -> Option<Timestamp> {
    Some(start?.saturating_add(engine.inventory().quota().tree().time_limit_of(pod)?))
}

struct Row<'a> {
    on: &'a NodeState,
    bars: Vec<Bar>,
}

fn node_rows<'a>(engine: &'a Engine, viewer: &Viewer, ask: &Ask) -> Vec<Row<'a>> {
    // Whoever may not list nodes learns nothing of what others have on them.
    let is_shown = |pod: &Pod| {
        (viewer.sees_nodes || viewer.sees(&pod.namespace)) && ask.covers(&pod.namespace)
    };
    let mut by_node: BTreeMap<NodeId, Bars> = BTreeMap::new();
    for (pod, node, start) in engine.holds().filter(|(pod, ..)| viewer.sees_nodes && is_shown(pod))
    {
        by_node.entry(node).or_default().add(
            viewer,
            BarKind::Held,
            pod,
            [start, end_after(engine, pod, start), None],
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
                start: Some(booking.start),
                likely_end: Some(booking.end),
                latest: None,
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
            let times = [Some(each.since), engine.likely_end(each), engine.latest_end(each)];
            bars.add(viewer, BarKind::Running, &each.pod, times);
        }
        let mut bars = bars.into_list();
        bars.splice(..0, bookings.remove(on.node.name.as_str()).unwrap_or_default());
        let pool = if viewer.sees_nodes { nodes::pool_of(&on.node, ask) } else { "" };
        let texts = bars.iter().map(|bar| bar.label.as_str()).chain([on.node.name.as_str(), pool]);
        if (viewer.sees_nodes || !bars.is_empty()) && ask.finds(&Vec::from_iter(texts)) {
            rows.push(Row { on, bars });
        }
    }
    // Only the first rows are shown, so those with plans come first, and idle nodes last.
    rows.sort_by_key(|row| {
        row.bars.first().map_or(2, |bar| u8::from(bar.kind == BarKind::Running))
    });
    rows
}

fn waiting_bars(source: &dyn DataSource, engine: &Engine, ask: &Ask) -> Vec<Bar> {
    let (viewer, mut bars) = (source.viewer(), Bars::default());
    for WaitingPod { pod, estimate, .. } in queue::waiting_pods(source) {
        if viewer.sees(&pod.namespace) && ask.finds_pod(&pod, &[]) {
            let start = estimate.as_ref().map(|own| own.likely_start.0);
            let latest = estimate.and_then(|own| own.latest_start).map(|own| own.0);
            bars.add(
                viewer,
                BarKind::Waiting,
                &pod,
                [start, end_after(engine, &pod, start), latest],
            );
        }
    }
    let mut bars = bars.into_list();
    bars.sort_by_key(|bar| bar.start.unwrap_or(Timestamp::MAX));
    bars
}

pub(crate) fn all(source: &dyn DataSource, ask: &Ask) -> Value {
    let engine = source.engine();
    let row = |Row { on, bars }: Row| json!({"name": on.node.name, "bars": bars});
    json!({
        "nodes": first_rows(node_rows(&engine, source.viewer(), ask), row),
        "waiting": first_rows(waiting_bars(source, &engine, ask), |bar| bar),
    })
}
