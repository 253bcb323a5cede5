//! Turns workloads into the pods that arrive, in the order that they do.

use berth_engine::{Node, Pod, Timestamp, WHOLE_GPU_MILLI, tolerates_and_matches};
use berth_files::{Input, Replicas, Workload};
use berth_objects::PodView;

use crate::{Error, MAX_PODS};

/// One group on its way in.
#[derive(Clone)]
pub(crate) struct Arrival<'a> {
    pub workload: &'a Workload,
    pub name: String,
    /// For one of a controller's numbered replicas.
    pub ordinal: Option<u64>,
    pub at: Timestamp,
    pub duration_ms: Option<u64>,
    /// The node that a daemon belongs to.
    pub node: Option<&'a str>,
    pub stage: Stage,
    gpu_milli: u64,
}

/// What is on a cluster before anything is scheduled takes its room first, whatever its priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Bound,
    Daemon,
    Queued,
}

impl<'a> Arrival<'a> {
    /// Of its first pod.
    pub fn of(workload: &'a Workload) -> Result<(Self, Pod), Error> {
        let name = workload.name().to_owned();
        let view = PodView::parse(&workload.pod())
            .map_err(|source| Error::Pod { name: name.clone(), source })?;
        let pod = view.to_engine(String::new(), 0);
        let one = Self {
            workload,
            name,
            ordinal: None,
            at: workload.arrives_at,
            duration_ms: workload.duration_ms,
            node: None,
            stage: if pod.node_name.is_some() { Stage::Bound } else { Stage::Queued },
            gpu_milli: pod.gpus.total_milli(),
        };
        Ok((one, pod))
    }

    pub fn gang_size(&self) -> Option<u32> {
        if let Replicas::Gang(size) = self.workload.replicas { Some(size) } else { None }
    }

    pub fn pods(&self) -> usize {
        self.gang_size().unwrap_or(1) as usize
    }
}

pub(crate) fn arrivals<'a>(
    input: &'a Input,
    workloads: &'a [Workload],
) -> Result<Vec<Arrival<'a>>, Error> {
    let mut arrivals = Vec::new();
    for workload in workloads.iter().filter(|workload| !workload.is_stored()) {
        let ((one, pod), name) = (Arrival::of(workload)?, workload.name());
        match workload.replicas {
            Replicas::Single | Replicas::Gang(_) => arrivals.push(one),
            Replicas::Copies { first, count } => {
                check_count(arrivals.len().saturating_add(count as usize))?;
                let numbers = (u64::from(first)..).take(count as usize);
                arrivals.extend(numbers.map(|number| Arrival {
                    ordinal: Some(number),
                    name: workload.name_of_replica(number),
                    ..one.clone()
                }));
            }
            Replicas::OnEachNode => {
                let nodes = input.nodes.values().filter(|node| tolerates_and_matches(&pod, node));
                arrivals.extend(nodes.map(|Node { name: node, .. }| Arrival {
                    name: format!("{name}-{node}"),
                    node: Some(node),
                    stage: Stage::Daemon,
                    ..one.clone()
                }));
            }
        }
        check_count(arrivals.len())?;
    }
    check_count(arrivals.iter().map(Arrival::pods).sum::<usize>() + ranks(input))?;
    arrivals.sort_by_key(|arrival| (arrival.at, arrival.stage));
    Ok(arrivals)
}

pub(crate) fn ranks(input: &Input) -> usize {
    input.tasks.iter().map(|(task, _)| task.spec.pods() as usize).sum()
}

fn check_count(pods: usize) -> Result<(), Error> {
    if pods > MAX_PODS { Err(Error::TooManyPods) } else { Ok(()) }
}

/// The experiment of Weng et al., "Beware of Fragmentation": the pods in random order, then random
/// copies, for as long as they ask for no more than `percent` of the GPUs. None ever leaves.
pub(crate) fn fill_gpus<'a>(
    arrivals: Vec<Arrival<'a>>,
    input: &Input,
    percent: u32,
    seed: u64,
) -> Result<Vec<Arrival<'a>>, Error> {
    let demand = |arrival: &Arrival| arrival.gpu_milli * arrival.pods() as u64;
    let (mut originals, mut filled): (Vec<_>, Vec<_>) =
        arrivals.into_iter().partition(|arrival| arrival.stage == Stage::Queued);
    let devices: u64 = input.nodes.values().map(|node| u64::from(node.gpus)).sum();
    if devices == 0 || originals.iter().all(|arrival| demand(arrival) == 0) {
        return Err(Error::NoGpus);
    }
    let target = devices * u64::from(WHOLE_GPU_MILLI) * u64::from(percent) / 100;
    let mut random = fastrand::Rng::with_seed(seed);
    random.shuffle(&mut originals);
    let copies = (1..).map(|number| {
        let original = &originals[random.usize(..originals.len())];
        Arrival { name: format!("{}-copy-{number}", original.name), ..original.clone() }
    });
    let (mut asked, mut pods): (u64, usize) = (filled.iter().map(demand).sum(), filled.len());
    for arrival in originals.iter().cloned().chain(copies) {
        asked += demand(&arrival);
        pods += arrival.pods();
        check_count(pods)?;
        if asked > target {
            break;
        }
        filled.push(Arrival { at: 0, duration_ms: None, ..arrival });
    }
    Ok(filled)
}
