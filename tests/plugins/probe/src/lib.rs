//! Answers the question in a pod's `probe` annotation, as the reason of a refusal.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{SystemTime, UNIX_EPOCH};

use berth_sdk::{
    Context, DeviceOffer, Event, Needs, Node, Nodes, Observe, Place, Plugin, Pod, RankDevices,
    Review, Score, Validate, Verdict,
};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    /// The one device that it gives to pods.
    gpu: Option<usize>,
    #[serde(skip)]
    calls: Cell<u32>,
    #[serde(skip)]
    heard: Vec<String>,
}

impl Plugin for Probe {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        Ok(settings)
    }

    fn needs(&self) -> Needs {
        Needs {
            node_labels: vec!["zone".into(), "rack/*".into()],
            residents: true,
            ..Needs::default()
        }
    }
}

impl Probe {
    fn answer(&self, question: &str) -> String {
        self.calls.set(self.calls.get() + 1);
        match question {
            "calls" => self.calls.get().to_string(),
            "heard" => self.heard.join(" "),
            "clock" => format!("{:?}", SystemTime::now().duration_since(UNIX_EPOCH)),
            "hash-order" => format!("{:?}", (0..16).collect::<HashSet<_>>()),
            "environment" => format!("{} {}", std::env::vars().count(), std::env::args().count()),
            "files" => {
                format!("{}", std::fs::read_dir("/").is_ok() || std::fs::read_dir(".").is_ok())
            }
            _ => "unknown question".into(),
        }
    }
}

fn describe(node: &Node) -> String {
    let Node { id, name, labels, allocatable, requested, max_pods, pods, gpu_free_milli, .. } =
        node;
    let amounts =
        ["cpu", "memory", "example.com/widget"].map(|r| (requested.get(r), allocatable.get(r)));
    let residents: Vec<_> = node.residents.iter().map(|pod| (&pod.uid, pod.gpus)).collect();
    format!(
        "{id} {name} {labels:?} {amounts:?} {pods}/{max_pods} {gpu_free_milli:?} {residents:?}\n"
    )
}

impl Place for Probe {
    fn score(&self, _: &Pod, _: &Node) -> Score {
        Score::on_gpus(50.0, self.gpu.into_iter().collect())
    }

    fn scorer<'a>(
        &'a self,
        _: &Context,
        pod: &'a Pod,
        nodes: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        let answer = pod.annotation("probe").map(|question| match question {
            "trap" => panic!("asked to"),
            "all" => format!(
                "{:?}",
                Vec::from_iter(nodes.iter().map(|node| (
                    &node.name,
                    node.requested.cpu_milli,
                    Vec::from_iter(node.residents.iter().map(|pod| &pod.workload))
                )))
            ),
            "role" => {
                let residents = nodes.iter().flat_map(|node| &node.residents);
                let others = Vec::from_iter(residents.map(|each| each.role()));
                format!("{} {:?} beside {others:?}", pod.role(), pod.rank())
            }
            "nodes" => match nodes.iter().map(describe).collect::<String>() {
                copy if pod.annotation("expected") == Some(&copy) => "equal".into(),
                copy => copy,
            },
            _ => self.answer(question),
        });
        move |node| answer.as_ref().map_or_else(|| self.score(pod, node), Score::refuse)
    }
}

impl RankDevices for Probe {
    fn rank_devices(&self, _: &Context, pod: &Pod, _: &Node, offer: &DeviceOffer) -> Vec<f64> {
        let count = offer.devices.len();
        match pod.annotation("devices") {
            Some("trap") => panic!("asked to"),
            Some("too-few") => vec![50.0],
            _ => (0..count).map(|at| (at + 1) as f64 / count as f64).collect(),
        }
    }
}

impl Observe for Probe {
    fn observe(&mut self, _: &Context, event: &Event, nodes: &Nodes) {
        let (sign, about) = match event {
            Event::Placed(about) => ('+', about),
            Event::Released(about) => ('-', about),
        };
        let pods = nodes.get(about.node).map_or(0, |node| node.pods);
        if self.heard.len() < 8 {
            self.heard.push(format!("{sign}{}:{pods}", about.pod.name));
        }
    }
}

impl Validate for Probe {
    fn validate(&self, review: &Review) -> Verdict {
        review
            .annotation("ask")
            .map_or(Verdict::Allow, |question| Verdict::Warn(self.answer(question)))
    }
}

berth_sdk::export!(Probe: Place, RankDevices, Observe, Validate);
