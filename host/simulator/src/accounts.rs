//! Past use and budgets, counted on the virtual clock as a daemon counts them.

use std::sync::Arc;

use berth_accounting::{Books, ClusterView, Meter, Samples, Settings, next_renewal};
use berth_engine::Timestamp;
use berth_objects::Decimal;
use berth_policy::Scheduler;
use berth_policy_kinds::Tenant;
use berth_task_kinds::catalogue::Catalogue;

/// As often as a daemon writes its ledgers by default.
const INTERVAL_MS: u64 = 60_000;

pub(crate) struct Accounts<'a> {
    books: Books,
    pub meter: Meter,
    catalogue: &'a Catalogue,
    counted_at: Timestamp,
}

impl<'a> Accounts<'a> {
    /// `None` if no decision depends on the past.
    pub fn new(
        half_life_ms: Option<u64>,
        catalogue: &'a Catalogue,
        scheduler: &mut Scheduler,
        start: Timestamp,
    ) -> Option<Self> {
        if half_life_ms.is_none() && scheduler.tenants().iter().all(|each| each.budget.is_none()) {
            return None;
        }
        let books = Books::new(Settings { half_life_ms, ..Settings::default() });
        books.apply_past_use(scheduler, start);
        Some(Self { books, meter: Meter::default(), catalogue, counted_at: start })
    }

    /// When a spent budget may next be renewed.
    pub fn next_renewal(&self, scheduler: &Scheduler, now: Timestamp) -> Option<Timestamp> {
        let past = scheduler.engine().inventory().quota().past();
        // A budget of nothing is spent as soon as it is renewed.
        let is_worth_a_wait = |tenant: &Tenant| {
            let budget = tenant.budget.iter().flat_map(|own| [own.gpu_hours, own.credit]);
            past.tenants.get(&tenant.name).is_some_and(|own| own.spent_budget.is_some())
                && budget.flatten().all(|amount| amount > Decimal::ZERO)
        };
        next_renewal(scheduler.tenants(), now)
            .filter(|_| scheduler.tenants().iter().any(is_worth_a_wait))
    }

    pub fn count(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        if now / INTERVAL_MS == self.counted_at / INTERVAL_MS {
            return;
        }
        let cluster = ClusterView {
            inventory: scheduler.engine().inventory(),
            tenants: scheduler.tenants(),
            catalogue: self.catalogue,
            samples: &Samples::new(),
        };
        for (name, ledger) in self.books.advanced(&self.meter, cluster, self.counted_at, now) {
            self.books.ledgers.insert(name, Arc::new(ledger));
        }
        for name in self.books.expired(now) {
            self.books.ledgers.remove(&name);
        }
        self.meter.forget_before(now);
        self.counted_at = now;
        self.books.apply_past_use(scheduler, now);
    }
}
