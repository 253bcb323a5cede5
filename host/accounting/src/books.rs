//! All ledgers, and how they are brought up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::{Change, PastUse, Timestamp};
use berth_objects::Time;
use berth_policy::Scheduler;
use berth_policy_kinds::Tenants;
use jiff::civil::Date;

use crate::ledger::{Ledger, Payer, Row, date_of};
use crate::meter::{ClusterView, Meter, Samples};
use crate::{DAY_MS, HOUR_MS, budgets};

/// The ledger of the recent past. Each of the others is named after its day.
const RECENT: &str = "recent";
/// A row of the recent past is dropped once all its means are below this.
const NEGLIGIBLE: f64 = 1e-4;
/// A sample says little about a time longer than this, as after an outage.
const MAX_SAMPLED_MS: u64 = 600_000;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// `None` if past use does not count towards shares.
    pub half_life_ms: Option<u64>,
    pub days_kept: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { half_life_ms: None, days_kept: 100 }
    }
}

#[derive(Clone, Default)]
pub struct Books {
    pub settings: Settings,
    /// By name.
    pub ledgers: BTreeMap<String, Arc<Ledger>>,
}

impl Books {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ledgers: BTreeMap::new() }
    }

    /// In order.
    pub fn days(&self) -> impl DoubleEndedIterator<Item = (Date, &Ledger)> {
        self.ledgers.iter().filter_map(|(name, ledger)| Some((name.parse().ok()?, &**ledger)))
    }

    fn billed_through(&self) -> Option<Timestamp> {
        self.days().next_back().map(|(_, ledger)| ledger.through.0)
    }

    fn recent(&self) -> Option<&Ledger> {
        self.settings.half_life_ms.and(self.ledgers.get(RECENT)).map(|own| &**own)
    }

    /// The time before which no pod need be remembered. `None` until the first ledger is written.
    pub fn counted_through(&self) -> Option<Timestamp> {
        self.billed_through().into_iter().chain(self.recent().map(|own| own.through.0)).min()
    }

    /// The ledgers that change if all up to `now` is counted, by name. They must be stored in this order,
    /// and none after one that fails. With no ledger yet, counting begins at `first`.
    pub fn advanced(
        &self,
        meter: &Meter,
        cluster: ClusterView,
        first: Timestamp,
        now: Timestamp,
    ) -> Vec<(String, Ledger)> {
        let oldest_kept = now.saturating_sub(self.settings.days_kept.saturating_mul(DAY_MS));
        let mut from = self.billed_through().unwrap_or(first).max(oldest_kept);
        let mut changed = Vec::new();
        let no_samples = Samples::new();
        let cluster = ClusterView {
            samples: if now - from.min(now) > MAX_SAMPLED_MS {
                &no_samples
            } else {
                cluster.samples
            },
            ..cluster
        };
        while from < now {
            let (name, until) = (date_of(from).to_string(), now.min((from / DAY_MS + 1) * DAY_MS));
            let mut ledger =
                self.ledgers.get(&name).map(|own| Ledger::clone(own)).unwrap_or_default();
            meter.read(cluster, from, until).iter().for_each(|row| ledger.add(row));
            ledger.note_parents(cluster.tenants.tree());
            ledger.through = Time(until);
            changed.push((name, ledger));
            from = until;
        }
        changed.extend(
            self.advanced_recent(meter, cluster, first, now).map(|own| (RECENT.into(), own)),
        );
        changed
    }

    fn advanced_recent(
        &self,
        meter: &Meter,
        cluster: ClusterView,
        first: Timestamp,
        now: Timestamp,
    ) -> Option<Ledger> {
        let half_life_ms = self.settings.half_life_ms?;
        let from =
            self.recent().map_or(self.billed_through().unwrap_or(first), |own| own.through.0);
        let ms = now.checked_sub(from).filter(|ms| *ms > 0)? as f64;
        let kept = 0.5f64.powf(ms / half_life_ms as f64);
        let scaled = |row: &Row, factor: f64| Row {
            payer: Payer { flavor: String::new(), ..row.payer.clone() },
            allocated: row
                .allocated
                .iter()
                .map(|(name, own)| (name.clone(), own * factor))
                .collect(),
            ..Row::default()
        };
        let earlier =
            self.recent().into_iter().flat_map(|own| &own.rows).map(|row| scaled(row, kept));
        let rows = earlier.filter(|row| row.allocated.values().any(|mean| *mean >= NEGLIGIBLE));
        let mut ledger = Ledger { through: Time(now), rows: rows.collect(), ..Ledger::default() };
        for row in meter.read(cluster, from, now) {
            ledger.add(&scaled(&row, (1.0 - kept) * HOUR_MS / ms));
        }
        Some(ledger)
    }

    /// The names of the ledgers that are to be deleted.
    pub fn expired(&self, now: Timestamp) -> Vec<String> {
        let oldest = date_of(now.saturating_sub(self.settings.days_kept.saturating_mul(DAY_MS)));
        let days = self.days().map(|(day, _)| day).take_while(|day| *day < oldest);
        // It would be out of date if the option came back.
        let is_unused = self.settings.half_life_ms.is_none() && self.ledgers.contains_key(RECENT);
        days.map(|day| day.to_string()).chain(is_unused.then(|| RECENT.into())).collect()
    }

    /// Tells the engine of the past, if that is not what it knows.
    pub fn apply_past_use(&self, scheduler: &mut Scheduler, now: Timestamp) {
        let past = self.past_use(scheduler.tenants(), now);
        if past != **scheduler.engine().inventory().quota().past() {
            scheduler.apply(Change::Past(Arc::new(past)));
        }
    }

    pub fn past_use(&self, tenants: &Tenants, now: Timestamp) -> PastUse {
        let mut past = PastUse {
            is_fair_to_users: self.settings.half_life_ms.is_some(),
            ..PastUse::default()
        };
        for row in self.recent().into_iter().flat_map(|own| &own.rows) {
            let history = past.tenants.entry(row.payer.tenant.clone()).or_default();
            history.users.insert(row.payer.user.clone(), row.amounts());
        }
        budgets::record_spending(&mut past, self, tenants, now);
        past
    }
}
