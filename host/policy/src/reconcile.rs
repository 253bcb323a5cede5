//! Brings what serves in line with the policies that are stored, in the same way for every back end.
//!
//! 1. [`wanted`] says what each policy should be now, and [`Wanted::is_due`] whether to load that.
//! 2. [`Loader::load_wanted`] loads it, without the back end's lock.
//! 3. [`Scheduler::install`] swaps it in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_policy_kinds::facts::{Readings, Source};
use berth_policy_kinds::{Action, Overrides, Policy, Tenants};

use crate::grant::Granter;
use crate::swap::{Fallbacks, Swap};
use crate::{
    ActivePolicy, Fact, Grant, Kept, Loader, Mirrored, PolicySet, Problems, Scheduler, now,
};

/// A load that may pass later is tried again after a tenth of the time for which it has failed.
const SOONEST_RETRY: Duration = Duration::from_secs(2);
const LATEST_RETRY: Duration = Duration::from_secs(60);

/// A policy as the overrides have it, with what its tenant lets it do.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub policy: Policy,
    grant: Option<Grant>,
}

/// What was last tried for a policy, and how it went.
#[derive(Clone, Debug)]
pub struct LastLoad {
    pub wanted: Wanted,
    pub problems: Problems,
    first_at: Instant,
    at: Instant,
}

/// What a load needs of its back end. Each call takes the back end's lock only briefly.
pub trait LoadContext {
    fn serving(&self) -> PolicySet;
    /// Calls [`Mirrored::warm_up`] on the inventory.
    fn warm_up(&self, active: &Arc<ActivePolicy>) -> Option<Mirrored>;
    fn read(&self, source: &Source) -> Result<Readings, String>;
}

pub struct ReadyToInstall {
    wanted: Wanted,
    pub swap: Swap,
}

/// What each policy that is not disabled should be. `written` must come oldest first, as grants run
/// out in that order.
pub fn wanted<K>(
    written: impl IntoIterator<Item = (K, Policy)>,
    overrides: &Overrides,
    tenants: &Tenants,
) -> Vec<(K, Wanted)> {
    let mut granter = Granter::new(tenants);
    let enabled = written
        .into_iter()
        .filter(|(_, policy)| overrides.find(Action::Disable, Some(policy)).is_none());
    let want = |(key, policy)| {
        let mut policy: Policy = overrides.applied_to(policy);
        (key, Wanted { grant: granter.next(&mut policy), policy })
    };
    enabled.map(want).collect()
}

impl Wanted {
    pub fn is_due(&self, last: Option<&LastLoad>) -> bool {
        last.is_none_or(|last| last.wanted != *self || last.is_due_again())
    }
}

impl LastLoad {
    pub fn is_due_again(&self) -> bool {
        let rest = (self.first_at.elapsed() / 10).clamp(SOONEST_RETRY, LATEST_RETRY);
        self.problems.iter().any(|each| each.reason.may_pass()) && self.at.elapsed() > rest
    }
}

impl Loader {
    /// If the wanted policy does not load, `last_loaded` serves instead. If that cannot either, the
    /// policy counts as failing, but only at the hooks that it is known to have.
    pub fn load_wanted(
        &self,
        wanted: Wanted,
        last_loaded: Option<Policy>,
        known_hooks: Option<Vec<String>>,
        context: &impl LoadContext,
    ) -> ReadyToInstall {
        let serving = context.serving();
        let fallbacks = Fallbacks { serving: serving.clone(), last_loaded, known_hooks };
        let warm_up = |active: &Arc<ActivePolicy>| context.warm_up(active);
        let mut swap =
            self.prepare_swap(wanted.policy.clone(), wanted.grant.as_ref(), fallbacks, warm_up);
        for source in swap.unread(&serving) {
            let fact = Fact::default().after(context.read(&source), now());
            swap.facts.push((source, fact));
        }
        ReadyToInstall { wanted, swap }
    }
}

impl ReadyToInstall {
    /// The spec that is to serve, if that is the one that was wanted.
    pub fn loaded(&self) -> Option<&Policy> {
        self.swap.problems.own.is_none().then_some(&self.swap.active.policy)
    }

    /// An operator may have disabled the policy while its plugin was loading.
    pub fn is_disabled_by(&self, overrides: &Overrides) -> bool {
        overrides.find(Action::Disable, Some(&self.wanted.policy)).is_some()
    }
}

impl Scheduler {
    /// Records the load in `last`, and swaps it in unless it went as the last one did.
    pub fn install(
        &mut self,
        ReadyToInstall { wanted, swap }: ReadyToInstall,
        last: &mut Option<LastLoad>,
        kept: &Kept,
    ) {
        let earlier = last.take().filter(|earlier| earlier.wanted == wanted);
        let problems = swap.problems.clone();
        if earlier.as_ref().is_none_or(|earlier| earlier.problems != problems) {
            log(&swap);
            self.swap(swap, kept);
        }
        let at = Instant::now();
        *last = Some(LastLoad {
            wanted,
            problems,
            first_at: earlier.map_or(at, |own| own.first_at),
            at,
        });
    }
}

fn log(Swap { active, problems, .. }: &Swap) {
    let policy = &*active.reference.policy;
    match &problems.own {
        None => tracing::info!(policy, sha256 = %active.reference.sha256, "serving"),
        Some(problem) => tracing::warn!(policy, "not ready: {}", problem.message),
    }
    if let Some(problem) = &problems.candidate {
        tracing::warn!(policy, "its candidate is not ready: {}", problem.message);
    }
}
