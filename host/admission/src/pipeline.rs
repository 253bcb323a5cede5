//! The order of admission's stages, for a pod and for any other object.

use berth_objects::FieldError;
use berth_policy_kinds::Operation;
use berth_sandbox::Hook;
use serde_json::Value;

use crate::hook_run::HookRun;
use crate::record::{self, AdmissionRecord};
use crate::{Admission, Admitted, Stage, complete, pod_resources, tenancy};

impl Admission<'_> {
    /// A refusal is an ordinary result. An error means that the pod was not valid to begin with.
    pub fn admit(&self, pod: Value) -> Result<Admitted, FieldError> {
        let mut admitted = Admitted::checked(pod)?;
        self.admit_checked(&mut admitted);
        Ok(admitted)
    }

    pub(crate) fn admit_checked(&self, admitted: &mut Admitted) {
        self.run(Stage::Both, admitted);
        if admitted.refusal().is_none() {
            tenancy::require_berth(self, admitted, None);
        }
    }

    pub(crate) fn pass(&self, stage: Stage, admitted: &mut Admitted) {
        if matches!(stage, Stage::Mutate | Stage::Both) {
            if admitted.writes_a_pod() && admitted.request.operation == Operation::Create {
                self.mutate_pod(admitted);
            } else if HookRun::new(self, admitted).run(&[Hook::Mutate]) {
                record::write_on_object(admitted);
            }
        }
        match stage {
            Stage::Resize => {
                HookRun::new(self, admitted).run(stage.hooks());
            }
            Stage::Validate | Stage::Both if admitted.refusal().is_none() => {
                HookRun::new(self, admitted).run(Stage::Validate.hooks());
            }
            _ => {}
        }
    }

    fn mutate_pod(&self, admitted: &mut Admitted) {
        let own: Vec<String> =
            admitted.view.containers().map(|(_, each)| each.name.clone()).collect();
        let record = AdmissionRecord::take(admitted, self.notes);
        let mut pass = HookRun::new(self, admitted);
        pass.record = Some(record);
        if !pass.run(&[Hook::Inject, Hook::Mutate]) {
            return;
        }
        if let Some(cluster) = &self.cluster {
            tenancy::confine(self, cluster, pass.admitted);
        }
        // A size is held to the room that the sidecars leave, and overrides what a quota would get.
        complete::sidecars(self, pass.admitted, &own, pass.qos, false);
        pod_resources::fit_to_limit_range(self, pass.admitted, &own);
        if pass.run(&[Hook::Size]) {
            complete::sidecars(self, pass.admitted, &own, pass.qos, true);
            if let Some(cluster) = &self.cluster {
                complete::devices(cluster, pass.admitted);
            }
            if let Some(record) = pass.record {
                record.write(pass.admitted);
            }
        }
    }
}
