//! Which of a policy's hooks bear on which requests, and which of them can refuse one.

use berth_policy_kinds::{KindRule, Operation, PolicySpec, Resize, ValidationAction};
use berth_sandbox::Hook;

/// Whether the hook is asked about this operation on this kind.
pub fn is_asked(hook: Hook, rule: &KindRule, operation: Operation) -> bool {
    match (hook, operation) {
        (Hook::ValidateObject, _) => true,
        (_, Operation::Delete) => false,
        (Hook::Validate, _) => rule.may_have_a_pod_template() || rule.is_for_pods(),
        (Hook::Inject | Hook::Size, _) => rule.is_for_pods() && operation == Operation::Create,
        (Hook::Mutate, _) => true,
        _ => false,
    }
}

/// Whether the hook's answers and failures take effect, and are not only reported.
///
/// A plugin that never loaded fails at its first hook, whichever that is, so `Warn` covers them all.
pub fn is_enforced(hook: Hook, spec: &PolicySpec, is_loaded: bool) -> bool {
    match spec.validation_action {
        ValidationAction::Refuse => true,
        ValidationAction::Warn => is_loaded && matches!(hook, Hook::Inject | Hook::Size),
        ValidationAction::Record => false,
    }
}

/// Finds a part of the spec that a plugin with these hooks would leave without effect.
pub(crate) fn check_hooks(spec: &PolicySpec, hooks: &[Hook]) -> Result<(), String> {
    let selectors = &spec.selectors;
    let names = Vec::from_iter(hooks.iter().map(|hook| hook.name())).join(", ");
    for rule in &selectors.kinds {
        let is_heard =
            |operation: &Operation| hooks.iter().any(|hook| is_asked(*hook, rule, *operation));
        // The hooks that schedule act on pods too.
        if !rule.is_for_pods() && !rule.operations.iter().any(is_heard) {
            return Err(format!(
                "match.kinds names {rule}, and none of its plugin's hooks ({names}) can act on that"
            ));
        }
        if rule.operations.contains(&Operation::Delete) && !is_heard(&Operation::Delete) {
            return Err("match.kinds names DELETE, which only the validate-object hook sees".into());
        }
        if !rule.is_for_pods()
            && !selectors.pod_selector.is_empty()
            && !hooks.contains(&Hook::Validate)
        {
            return Err(format!(
                "match.podSelector does not select a {rule}; use match.objectSelector"
            ));
        }
    }
    if !selectors.conditions.is_empty() && !hooks.iter().any(|hook| hook.admits()) {
        return Err(format!(
            "match.conditions are for admission, and its plugin has only these hooks: {names}"
        ));
    }
    if spec.resize == Resize::InPlace && !hooks.contains(&Hook::Size) {
        return Err(format!(
            "resize: InPlace needs the size hook, and its plugin has only these: {names}"
        ));
    }
    Ok(())
}
