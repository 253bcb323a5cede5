//! A journal run again: exactly as it was, or under other policies.

mod what_if;

use std::collections::{HashMap, HashSet};

use berth_admission::Case;
use berth_engine::{Change, Timestamp};
use berth_journal::{Reader, Segment};
use berth_objects::Time;
use berth_policy::{Decided, Entry, Loader, Opening, Replayed, Replayer};
use serde::{Deserialize, Serialize};

use crate::{Error, Progress};

const MISMATCHES_SHOWN: usize = 20;

/// Its JSON form is a public interface.
#[derive(Debug, Default, Serialize)]
pub struct Reproduction {
    pub from: Time,
    pub until: Time,
    /// Stretches with no restart or gap in them.
    pub runs: usize,
    /// Placements, waits and evictions.
    pub decisions: usize,
    pub admissions: usize,
    pub differing: usize,
    /// Admissions that began before the first segment.
    pub skipped: usize,
    pub plugins: std::collections::BTreeSet<String>,
    pub first_differences: Vec<Mismatch>,
}

#[derive(Debug, Serialize)]
pub struct Mismatch {
    pub time: Time,
    pub recorded: serde_json::Value,
    pub replayed: serde_json::Value,
}

/// What really became of a pod.
#[derive(Clone, Default)]
struct Lifetime {
    placed_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    success: Option<Change>,
}

pub struct Recording<'a> {
    journal: &'a Reader,
    loader: &'a Loader,
    /// Each with whether it begins a run.
    segments: Vec<(i64, bool)>,
    /// By uid.
    lives: HashMap<String, Lifetime>,
    pub reproduction: Reproduction,
}

fn opening(journal: &Reader, id: i64) -> Result<(Opening, Segment), Error> {
    let mut segment = journal.segment(id)?;
    Ok((Opening::read(&mut segment)?, segment))
}

/// When a segment was opened, if that can be read.
fn opened_at(journal: &Reader, id: i64) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct Dated {
        time: Timestamp,
    }
    journal.segment(id).ok()?.read::<Dated>().ok()?.map(|own| own.time)
}

/// The uids of the pods that wait or run.
fn pods_in(changes: &[Change]) -> HashSet<&str> {
    changes
        .iter()
        .filter_map(|change| {
            if let Change::Submit(pod, _) | Change::Restore(pod, ..) = change {
                Some(&*pod.uid)
            } else {
                None
            }
        })
        .collect()
}

impl<'a> Recording<'a> {
    /// Begins with the segment that holds `since`.
    pub fn reproduce(
        journal: &'a Reader,
        loader: &'a Loader,
        since: Option<Timestamp>,
        on_progress: &dyn Fn(Progress),
    ) -> Result<Self, Error> {
        let mut ids = journal.segments()?;
        let is_early = |id: &i64| {
            since.is_some() && opened_at(journal, *id).is_some_and(|at| Some(at) <= since)
        };
        ids.drain(..ids.partition_point(is_early).saturating_sub(1));
        let mut own = Self {
            journal,
            loader,
            segments: Vec::new(),
            lives: HashMap::new(),
            reproduction: Reproduction::default(),
        };
        let mut replayer = Replayer::new(journal, loader);
        for (done, id) in ids.iter().enumerate() {
            let (opening, mut segment) = opening(journal, *id)?;
            own.segments.push((*id, !replayer.is_continued_by(&opening)));
            if replayer.is_continued_by(&opening) {
                replayer.cross_into_next_segment();
            } else {
                own.begin_run(&opening);
                replayer.open(opening)?;
                own.note_plugins(&replayer);
            }
            while let Some((time, entry)) = segment.read::<(Timestamp, Entry)>()? {
                own.follow_life(time, &entry);
                let changes_policies = matches!(entry, Entry::Policies(_));
                own.check(time, replayer.apply(entry)?)?;
                changes_policies.then(|| own.note_plugins(&replayer));
                on_progress(Progress { done, total: ids.len() });
            }
        }
        Ok(own)
    }

    fn note_plugins(&mut self, replayer: &Replayer) {
        let policies = replayer.scheduler.policies();
        let all = policies
            .iter()
            .chain(policies.candidates().map(|each| &each.active))
            .filter(|each| each.plugin().is_some());
        self.reproduction.plugins.extend(
            all.map(|each| format!("{}=sha256:{}", each.reference.policy, each.reference.sha256)),
        );
    }

    fn begin_run(&mut self, Opening { time, engine, .. }: &Opening) {
        let (own, described) = (&mut self.reproduction, engine.describe());
        (own.from, own.until, own.runs) =
            (if own.runs == 0 { Time(*time) } else { own.from }, Time(*time), own.runs + 1);
        let present = pods_in(&described);
        self.lives
            .iter_mut()
            .filter(|(uid, _)| !present.contains(uid.as_str()))
            .for_each(|(_, life)| _ = life.ended_at.get_or_insert(*time));
        for change in described {
            self.follow_life(*time, &Entry::Change(change));
        }
    }

    fn follow_life(&mut self, time: Timestamp, entry: &Entry) {
        self.reproduction.until = self.reproduction.until.max(Time(time));
        let (Entry::Release(uid)
        | Entry::Change(Change::Remove(uid) | Change::Success { uid, .. })) = entry
        else {
            let pod = match entry {
                Entry::Change(Change::Submit(pod, _) | Change::Restore(pod, ..)) => pod,
                Entry::Confirm(placed) => &placed.pod,
                _ => return,
            };
            let life = self.lives.entry(pod.uid.clone()).or_default();
            life.placed_at =
                life.placed_at
                    .or((!matches!(entry, Entry::Change(Change::Submit(..)))).then_some(time));
            life.ended_at = None;
            return;
        };
        if let Some(life) = self.lives.get_mut(uid) {
            life.ended_at.get_or_insert(time);
            if let Entry::Change(success @ Change::Success { .. }) = entry {
                life.success = Some(success.clone());
            }
        }
    }

    fn check(&mut self, time: Timestamp, replayed: Replayed) -> Result<(), Error> {
        let own = &mut self.reproduction;
        let mismatches = match replayed {
            Replayed::Decisions { recorded, now } => {
                own.decisions += recorded.len();
                let pairs =
                    (0..recorded.len().max(now.len())).map(|at| [recorded.get(at), now.get(at)]);
                Vec::from_iter(
                    pairs
                        .filter(|[recorded, now]| recorded != now)
                        .map(|pair| pair.map(|each: Option<&Decided>| serde_json::json!(each))),
                )
            }
            Replayed::Admission(None, _) => {
                own.skipped += 1;
                return Ok(());
            }
            Replayed::Admission(Some(policies), case) => {
                own.admissions += 1;
                let case: Case = berth_journal::decode(&case)?;
                let now = case
                    .run(case.stage, &policies)
                    .map_err(|source| Error::Pod { name: "a recorded pod".into(), source })?;
                let shown = |steps| serde_json::json!({"namespace": now.view.metadata.namespace(), "name": now.view.metadata.name_or_prefix(), "admission": steps});
                Vec::from_iter(
                    (!case.ended_as(&now)).then(|| [shown(case.steps()), shown(&now.steps)]),
                )
            }
        };
        own.differing += mismatches.len();
        let room = MISMATCHES_SHOWN - own.first_differences.len();
        own.first_differences.extend(
            mismatches.into_iter().take(room).map(|[recorded, replayed]| Mismatch {
                time: Time(time),
                recorded,
                replayed,
            }),
        );
        Ok(())
    }
}
