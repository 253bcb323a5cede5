//! The member clusters, as they were last seen. Each is asked on a thread of its own, so one that
//! does not answer holds up nothing else.

mod choice;
pub(crate) mod dispatch;
pub(crate) mod logs;
mod moves;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_objects::json::text;
use berth_objects::{Kind, decode};
use berth_task_kinds::catalogue::Catalogue;
use berth_task_kinds::member::{Member, Overview};
use berth_task_kinds::task::Status;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::backend::catalogue;
use crate::work_queue::Name;
use crate::{BackendError, Link, TaskBackend};

/// On a Task's copy: the uid of the MemberCluster that it was sent by, and the Task's own.
const SENT_BY_LABEL: &str = "berth.dev/sent-by";
const ORIGIN_ANNOTATION: &str = "berth.dev/origin-uid";

const BETWEEN_POLLS: Duration = Duration::from_secs(2);
/// One lost call makes no Task unknown.
const FAILURES_BORNE: u32 = 1;

#[derive(Default)]
pub(crate) struct Members(Mutex<BTreeMap<String, Entry>>);

#[derive(Clone, Default)]
struct Entry {
    object: Value,
    reach: Option<Result<Reached, String>>,
    /// Of its copies.
    versions: BTreeMap<Name, String>,
    failures: u32,
    is_being_polled: bool,
    polled_at: Option<Instant>,
}

#[derive(Clone)]
pub(crate) struct Reached {
    pub link: Arc<dyn Link>,
    uid: String,
    spec: Member,
    overview: Arc<Overview>,
    /// By namespace, as they were read since the last poll.
    catalogues: Arc<Mutex<BTreeMap<String, Arc<Catalogue>>>>,
}

impl Reached {
    /// A thousand waiting Tasks may ask within one poll, and the member is asked only once.
    fn catalogue(&self, namespace: &str) -> Result<Arc<Catalogue>, BackendError> {
        if let Some(known) = self.catalogues.lock().get(namespace) {
            return Ok(known.clone());
        }
        let read = Arc::new(catalogue(&*self.link, namespace)?);
        self.catalogues.lock().insert(namespace.into(), read.clone());
        Ok(read)
    }
}

pub(crate) enum Reach {
    Up(Reached),
    Down(String),
    Unlisted,
    NotAskedYet,
}

pub(crate) struct News {
    pub tasks: Vec<Name>,
    pub has_come_or_gone: bool,
}

/// The member in which a Task may have a copy that is to stay.
pub(crate) fn home_of_copy(status: &Status) -> Option<String> {
    status.cluster.clone().filter(|_| !status.phase.is_final() || status.member_uid.is_some())
}

impl Members {
    pub fn set(&self, name: &str, object: Option<&Value>) {
        let mut all = self.0.lock();
        let earlier = all.remove(name);
        if let Some(object) = object {
            let is_same = |old: &Entry| {
                old.object["spec"] == object["spec"]
                    && old.object["metadata"]["uid"] == object["metadata"]["uid"]
            };
            all.insert(
                name.into(),
                Entry { object: object.clone(), ..earlier.filter(is_same).unwrap_or_default() },
            );
        }
    }

    pub fn forget_what_was_seen(&self) {
        self.0.lock().values_mut().for_each(|each| each.reach = None);
    }

    fn names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    pub fn reach(&self, name: &str) -> Reach {
        match self.0.lock().get(name).map(|own| own.reach.clone()) {
            None => Reach::Unlisted,
            Some(None) => Reach::NotAskedYet,
            Some(Some(reach)) => reach.map_or_else(Reach::Down, Reach::Up),
        }
    }

    /// Each must then be polled.
    pub fn take_due(&self) -> Vec<String> {
        let mut all = self.0.lock();
        let due = all.iter_mut().filter(|(_, own)| {
            !own.is_being_polled && own.polled_at.is_none_or(|at| at.elapsed() > BETWEEN_POLLS)
        });
        due.map(|(name, own)| {
            own.is_being_polled = true;
            name.clone()
        })
        .collect()
    }

    /// `is_kept` says whether the Task of this name and uid is known to keep a copy in this member.
    pub fn poll(
        &self,
        backend: &dyn TaskBackend,
        name: &str,
        is_kept: &dyn Fn(&Name, &str) -> bool,
    ) -> Option<News> {
        let old = self.0.lock().get(name)?.clone();
        let asked = ask(backend, &old, is_kept).map_err(|error| error.to_string());
        let mut all = self.0.lock();
        let own = all.get_mut(name).filter(|own| own.is_being_polled)?;
        (own.is_being_polled, own.polled_at) = (false, Some(Instant::now()));
        own.failures = if asked.is_ok() { 0 } else { own.failures.saturating_add(1) };
        let overview = match asked {
            Ok((reached, versions)) => {
                let overview = Overview::clone(&reached.overview);
                (own.reach, own.versions) = (Some(Ok(reached)), versions);
                overview
            }
            Err(_) if own.failures <= FAILURES_BORNE && matches!(own.reach, Some(Ok(_))) => {
                return None;
            }
            Err(message) => {
                own.reach = Some(Err(message.clone()));
                Overview {
                    reachable: false,
                    message,
                    ..decode(&own.object["status"]).unwrap_or_default()
                }
            }
        };
        let changed = old
            .versions
            .keys()
            .chain(own.versions.keys())
            .filter(|key| old.versions.get(*key) != own.versions.get(*key));
        let news = News {
            tasks: changed.cloned().collect(),
            has_come_or_gone: old.reach.map(|each| each.is_ok()) != Some(overview.reachable),
        };
        let object = own.object.clone();
        drop(all);
        if json!(overview) != object["status"] {
            // The next poll tries again.
            backend.write_status(Kind::MemberCluster, &object, json!(overview)).ok();
        }
        Some(news)
    }
}

/// Also deletes the copies whose Tasks are gone, as when one was deleted by force.
fn ask(
    backend: &dyn TaskBackend,
    entry: &Entry,
    is_kept: &dyn Fn(&Name, &str) -> bool,
) -> Result<(Reached, BTreeMap<Name, String>), BackendError> {
    let spec =
        Member::parse(&entry.object).map_err(|error| BackendError::Invalid(error.to_string()))?;
    // After a failure the Secret is read anew.
    let link = match &entry.reach {
        Some(Ok(reached)) if entry.failures == 0 => reached.link.clone(),
        _ => backend.connect(&spec)?,
    };
    let (uid, mut versions) = (text(&entry.object["metadata"]["uid"]), BTreeMap::new());
    for copy in link.list(Kind::Task.into(), "", Some((SENT_BY_LABEL, &uid)))? {
        let metadata = &copy["metadata"];
        let (name, origin) = (
            (text(&metadata["namespace"]), text(&metadata["name"])),
            text(&metadata["annotations"][ORIGIN_ANNOTATION]),
        );
        let is_its_task = |task: &Value| {
            let home = home_of_copy(&Status::of(task)).unwrap_or_default();
            task["metadata"]["uid"] == origin && entry.object["metadata"]["name"] == home
        };
        if !is_kept(&name, &origin)
            && backend
                .get(Kind::Task.into(), &name.0, &name.1)
                .is_ok_and(|task| !task.as_ref().is_some_and(is_its_task))
        {
            link.delete(Kind::Task.into(), &copy)?;
        }
        versions.insert(name, text(&metadata["resourceVersion"]));
    }
    let overview = Overview::read(|kind| link.list(kind.into(), "", None))?.into();
    Ok((Reached { link, uid, spec, overview, catalogues: Arc::default() }, versions))
}
