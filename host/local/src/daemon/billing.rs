//! Keeps the UsageLedgers in the store.

use std::sync::Arc;

use berth_accounting::{Books, ClusterView, Ledger, Meter, Samples, Settings};
use berth_engine::Timestamp;
use berth_objects::Kind;
use berth_server::{ApiError, ObjectName};
use berth_task_kinds::catalogue::Catalogue;
use serde_json::Value;

use super::State;
use crate::now;

pub(super) struct Billing {
    pub books: Books,
    meter: Meter,
    interval_ms: u64,
    /// When the ledgers were last written, or else when the daemon started.
    tried_at: Timestamp,
}

impl Billing {
    pub fn new(settings: Settings, interval_ms: u64) -> Self {
        Self { books: Books::new(settings), meter: Meter::default(), interval_ms, tried_at: now() }
    }
}

pub(super) fn ledger_name(name: &str) -> ObjectName {
    ObjectName { kind: Kind::UsageLedger, namespace: String::new(), name: name.into() }
}

impl State {
    pub(super) fn restore_ledgers(&mut self) -> Result<(), ApiError> {
        for (name, object) in self.store.all::<Value>(Kind::UsageLedger)? {
            self.billing.books.ledgers.insert(name.name, Arc::new(Ledger::parse(&object)?));
        }
        self.apply_past_use();
        Ok(())
    }

    /// Frees a pod's room, and remembers it for the bill.
    pub(super) fn release(&mut self, uid: &str) {
        self.billing.meter.note_end(self.scheduler.engine().inventory(), uid, now());
        self.scheduler.release(uid);
    }

    /// Returns whether it was.
    pub(super) fn keep_books_if_due(&mut self) -> bool {
        let is_due = now().abs_diff(self.billing.tried_at) >= self.billing.interval_ms;
        if is_due {
            self.keep_books();
        }
        is_due
    }

    pub(super) fn keep_books(&mut self) {
        if let Err(error) = self.write_ledgers() {
            tracing::warn!("cannot store the UsageLedgers: {error}");
        }
        self.apply_past_use();
    }

    fn write_ledgers(&mut self) -> Result<(), ApiError> {
        let objects = &self.tasks.objects;
        let of_kind = |kind| objects.iter().filter(move |(name, _)| name.kind == kind);
        let catalogue = Catalogue::read(|kind| {
            Ok::<_, ApiError>(of_kind(kind).map(|(_, own)| own.clone()).collect())
        })?;
        let cluster = ClusterView {
            inventory: self.scheduler.engine().inventory(),
            tenants: self.scheduler.tenants(),
            catalogue: &catalogue,
            samples: &Samples::new(),
        };
        let (Billing { books, meter, tried_at, .. }, now) = (&mut self.billing, now());
        for (name, ledger) in books.advanced(meter, cluster, std::mem::replace(tried_at, now), now)
        {
            self.store.put(&ledger_name(&name), &ledger.to_object(&name))?;
            books.ledgers.insert(name, Arc::new(ledger));
        }
        meter.forget_before(now);
        for name in books.expired(now) {
            self.store.remove(&ledger_name(&name))?;
            books.ledgers.remove(&name);
        }
        Ok(())
    }

    pub(super) fn apply_past_use(&mut self) {
        self.billing.books.apply_past_use(&mut self.scheduler, now());
    }
}
