//! Admits a pod from a manifest as a cluster would: the API server's defaults come first.

use berth_files::Input;
use berth_objects::{Defaults, FieldError, PodView};
use serde_json::Value;

use crate::complete::take_step;
use crate::{Admission, Admitted};

impl Admission<'_> {
    /// As [`Self::admit`], with the classes that are in `input`.
    pub fn create(&self, pod: Value, input: &Input) -> Result<Admitted, FieldError> {
        let mut admitted = Admitted::checked(pod)?;
        let namespace = self.surroundings.namespace(admitted.view.metadata.namespace());
        let defaults = Defaults {
            range: &namespace.limits.container,
            runtime_classes: &input.cluster.runtime_classes,
            priority_classes: &input.priority_classes,
        };
        if !add_defaults(&defaults, &mut admitted) {
            return Ok(admitted);
        }
        self.admit_checked(&mut admitted);
        // A patch may have named another class.
        let is_patched =
            admitted.steps.iter().any(|step| step.hook == "mutate" && !step.changes.is_empty());
        if is_patched && !add_defaults(&defaults, &mut admitted) {
            return Ok(admitted);
        }
        let warning = defaults.warning(&admitted.view);
        if warning.is_some() {
            take_step(&mut admitted, "validate", |_, _, step| {
                step.warning = warning;
                Ok(())
            });
        }
        Ok(admitted)
    }
}

/// Returns whether the pod goes on.
fn add_defaults(defaults: &Defaults, admitted: &mut Admitted) -> bool {
    let Err(problem) = complete(defaults, admitted) else { return true };
    take_step(admitted, "validate", |_, _, step| {
        step.refusal = Some(format!("the API server would refuse it: {problem}"));
        Ok(())
    });
    false
}

fn complete(defaults: &Defaults, admitted: &mut Admitted) -> Result<(), String> {
    if let Some(pod) = defaults.completed(&admitted.object, &admitted.view)? {
        admitted.view =
            PodView::parse(&pod).map_err(|error| format!("with its defaults, {error}"))?;
        admitted.object = pod;
    }
    Ok(())
}
