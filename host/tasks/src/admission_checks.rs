//! What must be settled before an attempt: its folder, its shape, its tenant's credit, and its privacy charge.

use berth_engine::Places;
use berth_objects::{Decimal, Kind, Time};
use berth_policy_kinds::Tenant;
use berth_task_kinds::Question;
use berth_task_kinds::catalogue::{Catalogue, ShapePlan, Unplanned};
use berth_task_kinds::privacy::{Books, Budget, ChargeDecision, PrivacyLedger};
use berth_task_kinds::task::{Funds, Phase, TaskStep};

use crate::backend::catalogue;
use crate::reconcile::Reconciler;
use crate::status_machine::Price;
use crate::stored::Stored;
use crate::{BackendError, meter, stock};

/// What a Task names may come just after it, from the same file.
const GRACE_MS: u64 = 3000;
const FOLDER_PATIENCE_MS: u64 = 300_000;
/// For a policy or the catalogue to be mended.
pub(crate) const RETRY_MS: u64 = 2000;

/// Why no attempt begins now.
pub(crate) enum Obstacle {
    /// With when to look again, if no event will say.
    Waits(String, Option<u64>),
    Funds(Funds, String),
    /// With the reason.
    Fails(&'static str, String),
    Backend(BackendError),
}

impl From<BackendError> for Obstacle {
    fn from(error: BackendError) -> Self {
        Self::Backend(error)
    }
}

fn no_credit(tenant: &Tenant) -> String {
    format!("tenant {} has no credit left", tenant.name)
}

impl Reconciler<'_> {
    /// Begins the next attempt if nothing is in its way. Returns when to look again.
    pub(crate) fn consider_launch(&mut self, is_ready: bool) -> Result<Option<Time>, BackendError> {
        let result = self.clear_for_launch(is_ready);
        self.meet(result)
    }

    pub(crate) fn meet(
        &mut self,
        result: Result<(), Obstacle>,
    ) -> Result<Option<Time>, BackendError> {
        let status = &mut self.machine.status;
        match result {
            Ok(()) => {}
            Err(Obstacle::Waits(message, again)) => {
                status.message = message;
                return Ok(again.map(|ms| self.machine.now.plus(ms)));
            }
            Err(Obstacle::Funds(funds, message)) => {
                (status.waits_for, status.message) = (Some(funds), message)
            }
            Err(Obstacle::Fails(reason, message)) => {
                self.machine.finish(Phase::Failed, reason, message)
            }
            Err(Obstacle::Backend(error)) => return Err(error),
        }
        Ok(None)
    }

    fn ms_since_submission(&self) -> u64 {
        // On a cluster the time of its creation is cut to the second.
        let first = self.machine.status.phases.first();
        first.map_or(0, |first| self.machine.now.ms_since(first.time))
    }

    pub(crate) fn lacks(&self, reason: &'static str, message: String) -> Obstacle {
        match self.ms_since_submission() {
            ..GRACE_MS => Obstacle::Waits(message, Some(GRACE_MS / 6)),
            _ => Obstacle::Fails(reason, message),
        }
    }

    pub(crate) fn check_folder(&self) -> Result<(), Obstacle> {
        let task = self.machine.task;
        let Some(folder) = &task.spec.folder else { return Ok(()) };
        if self.backend.has_folder(&task.namespace, folder)? {
            return Ok(());
        }
        Err(match self.ms_since_submission() {
            ..GRACE_MS => Obstacle::Waits(String::new(), Some(GRACE_MS / 30)),
            GRACE_MS..FOLDER_PATIENCE_MS => {
                Obstacle::Waits("its folder has not arrived yet".into(), Some(RETRY_MS))
            }
            _ => Obstacle::Fails(
                "FolderMissing",
                "its folder is not there; submit it with `berth run --send-folder`".into(),
            ),
        })
    }

    /// What can never work fails at once, even if the Task waits for something else too.
    fn clear_for_launch(&mut self, is_ready: bool) -> Result<(), Obstacle> {
        let (task, unpaid) = (self.machine.task, self.check_budgets()?);
        if is_ready {
            self.check_folder()?;
        }
        if task.spec.uses_catalogue() && self.machine.status.template.is_none() {
            let catalogue = catalogue(self.backend, &task.namespace)?;
            let plans =
                catalogue.plans(task, &self.backend.backend_kind()).map_err(
                    |problem| match problem {
                        Unplanned::Missing(message) => self.lacks("NotInCatalogue", message),
                        Unplanned::Impossible(message) => Obstacle::Fails("NoShape", message),
                    },
                )?;
            return if is_ready { self.take_shape(&catalogue, &plans) } else { Ok(()) };
        }
        if !is_ready {
            return Ok(());
        }
        let price = self.check_credit()?;
        if let Some(message) = unpaid {
            return Err(Obstacle::Funds(Funds::Privacy, message));
        }
        self.machine.begin_attempt(price);
        Ok(())
    }

    /// Says why its next attempt has no charge yet.
    fn check_budgets(&self) -> Result<Option<String>, Obstacle> {
        let (task, status) = (self.machine.task, &self.machine.status);
        if task.spec.privacy.is_empty() {
            return Ok(None);
        }
        let ledger =
            Stored::<PrivacyLedger>::load(self.backend, Kind::PrivacyLedger, &task.namespace)?
                .content;
        if ledger.charge(&task.uid, status.attempt + 1).is_some() {
            return Ok(None);
        }
        let budgets = Budget::parse_all(&self.backend.list(
            Kind::PrivacyBudget.into(),
            &task.namespace,
            None,
        )?);
        match Books::new(&ledger, &budgets, self.machine.now).verdict(task, status.epochs_done) {
            ChargeDecision::Never(message) => Err(Obstacle::Fails("BudgetExhausted", message)),
            // One that has seen its budget outlasts a time without it.
            ChargeDecision::Unknown(message)
                if status.attempt == 0 && self.stored.waits_for != Some(Funds::Privacy) =>
            {
                Err(self.lacks("UnknownBlock", message))
            }
            verdict => Ok(Some(ledger.excuse(verdict))),
        }
    }

    fn take_shape(&mut self, catalogue: &Catalogue, plans: &[ShapePlan]) -> Result<(), Obstacle> {
        let (backend, task) = (self.backend, self.machine.task);
        let room = |plan: &ShapePlan, promised: u32| {
            let pod = plan.pod();
            let own = backend.look(|scheduler| scheduler.engine().inventory().places_for(&pod));
            let kind = plan
                .accelerator
                .as_ref()
                .and_then(|name| catalogue.accelerators.get(name))
                .filter(|_| promised > 0);
            let rest =
                kind.and_then(|kind| plan.room_in(Some(&stock::of(backend, kind)), promised));
            Places { now: own.now.min(rest.unwrap_or(own).now), ..own }
        };
        let chosen = self.controller.promises.choose(
            backend,
            (Question::Shape, task, &self.object),
            |promised| {
                plans
                    .iter()
                    .map(|plan| {
                        (None, plan, plan.offer(Some(room(plan, promised(None, plan).unplaced))))
                    })
                    .collect()
            },
        );
        let ShapePlan { accelerator, cards, task: planned, .. } =
            chosen.map_err(|why| Obstacle::Waits(why, Some(RETRY_MS)))?.1.clone();
        let (status, mut files) = (&mut self.machine.status, planned.spec.files);
        files.retain(|path, _| !task.spec.files.contains_key(path));
        (status.cards, status.template) =
            (accelerator.as_ref().map(|_| cards), Some(planned.spec.template));
        (status.accelerator, status.files) =
            (accelerator, Some(files).filter(|all| !all.is_empty()));
        // The next look reads it with its template.
        Err(Obstacle::Waits(String::new(), Some(0)))
    }

    fn tenant(&self) -> Tenant {
        self.backend.look(|scheduler| scheduler.tenants().of(&self.machine.task.namespace).clone())
    }

    /// `None` if nobody pays.
    fn check_credit(&self) -> Result<Option<Price>, Obstacle> {
        let tenant = self.tenant();
        if tenant.credit.is_none() {
            return Ok(None);
        }
        let listed = |kind: Kind| {
            if kind == Kind::Accelerator {
                self.backend.list(kind.into(), "", None)
            } else {
                Ok(Vec::new())
            }
        };
        let prices = Catalogue::read(listed)?;
        if let Some(problem) = prices.problems.first() {
            return Err(Obstacle::Waits(
                format!("its price is unknown, as {problem}"),
                Some(RETRY_MS),
            ));
        }
        let (task, accelerator) = (self.machine.task, self.machine.status.accelerator.as_deref());
        match prices.price(task, accelerator) {
            Decimal::ZERO => Ok(None),
            _ if meter::is_empty(self.backend, &tenant)? => {
                Err(Obstacle::Funds(Funds::Credit, no_credit(&tenant)))
            }
            hourly => {
                let of_a_worker =
                    task.spec.is_elastic().then(|| prices.price_of_a_worker(task, accelerator));
                Ok(Some(Price { tenant: tenant.name, hourly, of_a_worker }))
            }
        }
    }

    /// Takes back pods that have no node yet once the credit has run out, or one small balance
    /// could queue any amount of work.
    pub(crate) fn withdraw_if_unfunded(&mut self) -> Result<(), BackendError> {
        let status = &self.machine.status;
        if status.step == TaskStep::Launched
            && status.hourly_price.is_some()
            && self.pods.iter().all(|pod| pod.rank.node.is_none())
        {
            let tenant = self.tenant();
            if meter::is_empty(self.backend, &tenant)? {
                self.machine.requeue("NoCredit", no_credit(&tenant), 0);
            }
        }
        Ok(())
    }
}
