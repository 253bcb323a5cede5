//! Learns the workload as it is placed, and puts each pod where the GPU that it could not use grows least.

mod answers;
mod waste;
mod workload;

use std::cell::{Cell, RefCell, RefMut};

use berth_sdk::{
    Checkpoint, Context, DeviceCount, DeviceOffer, Event, GpuSet, Needs, Node, Nodes, Observe,
    Place, Plugin, Pod, RankDevices, Score,
};
use serde::Deserialize;

use self::answers::{Answer, Answers};
use self::waste::Free;
use self::workload::{Class, Workload};

const CACHE_SLOTS: usize = 1 << 16;
/// Of one node's that differ, so that a call's fuel is bounded.
const DEVICES_TRIED: usize = 8;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    model_label: String,
    /// In thousandths of a GPU of waste, the worth of a free GPU or 16 free cores on the node.
    spread: f32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { model_label: "nvidia.com/gpu.product".into(), spread: 5.0 }
    }
}

pub struct Defrag {
    settings: Settings,
    workload: Workload,
    remainders: Vec<f32>,
    /// A digest of what a node has free, and its waste. Neither this nor the next changes any answer.
    cache: Vec<Cell<(u64, f32)>>,
    answers: RefCell<Answers>,
}

impl Plugin for Defrag {
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        if !(-1000.0..=1000.0).contains(&settings.spread) {
            return Err("spread must be from -1000 to 1000".into());
        }
        Ok(Self {
            settings,
            workload: Workload::default(),
            remainders: waste::remainders(&[]),
            cache: vec![Cell::default(); CACHE_SLOTS],
            answers: RefCell::default(),
        })
    }

    fn needs(&self) -> Needs {
        Needs { node_labels: vec![self.settings.model_label.clone()], ..Needs::default() }
    }
}

fn scramble(number: u64) -> u64 {
    let mixed = (number ^ number >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

impl Defrag {
    fn adopt(&mut self) {
        self.remainders = waste::remainders(&self.workload.mix);
        self.cache.fill(Cell::default());
        self.answers.take();
    }

    /// `model` is a digest of the node's.
    fn waste(&self, free: &Free, model: u64) -> f32 {
        let rest = scramble(scramble(model ^ free.cpu_milli) ^ free.memory_bytes);
        let key = scramble(
            free.gpus.iter().fold(rest, |sum, each| sum.wrapping_add(scramble(u64::from(*each)))),
        );
        let slot = &self.cache[(key >> 32) as usize % CACHE_SLOTS];
        if slot.get().0 != key {
            // In one order, so that rounding does not depend on which node came first.
            let mut gpus = free.gpus.to_vec();
            gpus.sort_unstable();
            slot.set((
                key,
                waste::of(&Free { gpus: &gpus, ..*free }, &self.workload.mix, &self.remainders),
            ));
        }
        slot.get().1
    }

    /// The score and the GPUs. `gpus` is only a buffer.
    #[inline(never)]
    fn judge(&self, pod: &Pod, node: &Node, gpus: &mut Vec<u16>) -> (f64, GpuSet) {
        // What it has learned is about GPUs by index. For DRA devices, the tightest node wastes least.
        if let DeviceCount { total: 1.., left } = node.devices_for(pod) {
            return (100.0 / (1.0 + left as f64), GpuSet::default());
        }
        let (model, all) =
            (node.labels.first().map_or("", |(_, value)| value), &node.gpu_free_milli);
        let digest = model
            .bytes()
            .fold(0, |digest: u64, byte| digest.wrapping_mul(257).wrapping_add(byte.into()));
        let digest = scramble(digest);
        let before = Free {
            cpu_milli: node.free_cpu_milli(),
            memory_bytes: node.free_memory_bytes(),
            gpus: all,
            model,
        };
        let cpu_milli = before.cpu_milli.saturating_sub(pod.requests.cpu_milli);
        let memory_bytes = before.memory_bytes.saturating_sub(pod.requests.memory_bytes);
        let mut after = |taken: &[usize]| {
            gpus.clone_from(all);
            taken.iter().for_each(|at| gpus[*at] -= pod.gpus.milli_each);
            (
                self.waste(&Free { cpu_milli, memory_bytes, gpus, model }, digest),
                GpuSet::from_iter(taken.iter().copied()),
            )
        };
        let (waste, chosen) = if pod.gpus.count == 1 {
            let distinct = node.gpus_fitting(pod).filter(|(at, free)| !all[..*at].contains(free));
            let tried = distinct.take(DEVICES_TRIED).map(|(at, _)| after(&[at]));
            tried.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
        } else {
            let mut fitting = Vec::from_iter(
                node.gpus_fitting(pod).filter(|_| pod.gpus.count > 0).map(|(at, _)| at),
            );
            fitting.sort_by_key(|at| all[*at]);
            after(fitting.get(..pod.gpus.count as usize).unwrap_or_default())
        };
        let room = node.free_gpu_milli() as f64 / 1000.0 + cpu_milli as f64 / 16_000.0;
        let growth = (f64::from(waste - self.waste(&before, digest))
            - f64::from(self.settings.spread) * room)
            / 1000.0;
        (50.0 - 50.0 * growth / (1.0 + growth.abs()), chosen)
    }
}

impl Place for Defrag {
    fn score(&self, pod: &Pod, node: &Node) -> Score {
        let (score, gpus) = self.judge(pod, node, &mut Vec::new());
        Score::on_gpus(score, gpus)
    }

    fn scorer<'a>(
        &'a self,
        _: &Context,
        pod: &'a Pod,
        nodes: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        let mut answers = RefMut::map(self.answers.borrow_mut(), |all| all.of_size(pod));
        let mut buffer = Vec::new();
        move |node| {
            let (answer, revision) = (answers.on(node.id), nodes.revision(node));
            if revision != Some(answer.revision) {
                let (score, gpus) = self.judge(pod, node, &mut buffer);
                *answer = Answer { revision: revision.unwrap_or(0), score, gpus };
            }
            Score::on_gpus(answer.score, answer.gpus)
        }
    }
}

impl Observe for Defrag {
    fn observe(&mut self, _: &Context, event: &Event, _: &Nodes) {
        if let Event::Placed(placed) = event
            && self.workload.add(Class::of(&placed.pod, &self.settings.model_label))
        {
            self.adopt();
        }
    }
}

impl Checkpoint for Defrag {
    fn save(&self) -> Vec<u8> {
        rmp_serde::to_vec(&self.workload).unwrap_or_default()
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), String> {
        self.workload = rmp_serde::from_slice(saved).map_err(|error| error.to_string())?;
        self.adopt();
        Ok(())
    }
}

impl RankDevices for Defrag {
    fn rank_devices(&self, _: &Context, _: &Pod, _: &Node, offer: &DeviceOffer) -> Vec<f64> {
        offer.near_each_other(|device| device.card_fullness().max(device.fullness()))
    }
}

berth_sdk::export!(Defrag: Place, RankDevices, Observe, Checkpoint);

#[cfg(test)]
mod tests {
    use berth_sdk::Assignment;

    use super::*;

    fn taught(pods: impl IntoIterator<Item = Pod>) -> Defrag {
        let mut own = Defrag::from_json("{}").unwrap();
        for pod in pods {
            own.observe(
                &Context { time: 0, seed: 0 },
                &Event::Placed(Assignment { pod, node: 0, gpus: 0 }),
                &Nodes::default(),
            );
        }
        own
    }

    fn share(milli: u16) -> Pod {
        Pod::new(1000, 1 << 30).with_gpus(1, milli)
    }

    #[test]
    fn it_keeps_the_hole_that_its_workload_can_fill() {
        let node = Node { gpu_free_milli: vec![400, 700], ..Node::new("a", 64_000, 256 << 30, 2) };
        let device = |usual: u16| match taught(vec![share(usual); 50]).score(&share(300), &node) {
            Score::Accept { gpus, .. } => gpus,
            refusal => panic!("{refusal:?}"),
        };
        assert_eq!([device(400), device(700)], [GpuSet::from_iter([1]), GpuSet::from_iter([0])]);
    }

    #[test]
    fn a_checkpoint_is_bounded_and_gives_the_same_answers() {
        let pods = (0..30_000u64).map(|at| {
            Pod::new(at * 7919 % 90_000, at << 24).with_gpus(1, 1 + (at * 31 % 1000) as u16)
        });
        let (old, mut new) = (taught(pods.clone()), taught([]));
        assert!(old.save().len() < 16 << 10 && new.restore(b"?").is_err());
        new.restore(&old.save()).unwrap();
        let node = Node {
            gpu_free_milli: vec![130, 1000, 520, 990],
            ..Node::new("a", 96_000, 512 << 30, 4)
        };
        assert!(pods.take(500).all(|pod| old.score(&pod, &node) == new.score(&pod, &node)));
        assert_ne!(taught([]).score(&share(100), &node), new.score(&share(100), &node));
    }
}
