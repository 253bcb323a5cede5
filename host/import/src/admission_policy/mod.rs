//! A ValidatingAdmissionPolicy and each of its bindings become a ClusterPolicy that runs `cel`.

mod kinds;
mod params;
mod resources;
mod rules;
mod selectors;

use std::collections::HashMap;

use berth_files::InputError;
use berth_objects::{API_VERSION, Kind};
use berth_policy_kinds::Policy;
use serde_json::{Value, json};

use self::kinds::KnownKinds;
use self::params::{Param, ParamKind};
use self::resources::Resources;
use self::rules::Rules;
use self::selectors::Selector;
use crate::draft::without_empty_fields;
use crate::foreign::Foreign;

const GROUP: &str = "admissionregistration.k8s.io";
const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";
/// The most that one ClusterPolicy may match.
const MAX_KINDS: usize = 64;

/// What a policy's bindings share.
struct Definition {
    name: String,
    reach: Reach,
    rules: Rules,
    param_kind: Option<ParamKind>,
    ignores_errors: bool,
}

/// What a policy, or a binding, applies to.
#[derive(Clone)]
struct Reach {
    resources: Resources,
    namespaces: Selector,
    objects: Selector,
}

pub(crate) fn cluster_policies(all: &mut [Foreign]) -> Result<Vec<Value>, InputError> {
    let policies = positions(all, |own| own.is(GROUP, POLICY));
    let mut unbound = positions(all, |own| own.is(GROUP, BINDING));
    let known = KnownKinds::read(all);
    let mut places = HashMap::new();
    let mut objects = Vec::new();
    for policy in policies {
        let name = all[policy].name.clone();
        let bindings =
            Vec::from_iter(unbound.extract_if(.., |at| all[*at].take_if("policyName", &*name)));
        let definition = if bindings.is_empty() {
            all[policy].leave_out("no binding in the input names it");
            None
        } else {
            Definition::read(&mut all[policy], &known)?
        };
        for &binding in &bindings {
            let Some(definition) = &definition else {
                all[binding].leave_out(format_args!("its policy {name} is left out"));
                continue;
            };
            let name = if bindings.len() == 1 { name.clone() } else { all[binding].name.clone() };
            for object in definition.bind(&name, binding, all, &known)? {
                check(&object, &all[binding], &mut places)?;
                objects.push(object);
            }
        }
    }
    for binding in unbound {
        all[binding].leave_out("the policy that it names is not in the input");
    }
    Ok(objects)
}

fn positions(all: &[Foreign], is_wanted: impl Fn(&Foreign) -> bool) -> Vec<usize> {
    (0..all.len()).filter(|at| is_wanted(&all[*at])).collect()
}

/// `places` has the origin of each ClusterPolicy so far, by its name.
fn check(
    object: &Value,
    binding: &Foreign,
    places: &mut HashMap<String, String>,
) -> Result<(), InputError> {
    let Policy { name, .. } = Policy::parse(Kind::ClusterPolicy, object)
        .map_err(|error| binding.error(format!("its ClusterPolicy would be refused: {error}")))?;
    match places.insert(name.clone(), binding.place.clone()) {
        Some(first) => Err(binding
            .error(format!("it and {first} would both be the ClusterPolicy {name}; rename one"))),
        None => Ok(()),
    }
}

impl Definition {
    /// `None`, with a note, if it cannot be carried over.
    fn read(policy: &mut Foreign, known: &KnownKinds) -> Result<Option<Self>, InputError> {
        let Some(rules) = Rules::read(policy)? else { return Ok(None) };
        let reach = Reach::read(policy, "matchConstraints", known, Resources::default())?;
        if reach.resources.is_empty() {
            policy.leave_out("it matches nothing that berth can match");
            return Ok(None);
        }
        policy.take_if("failurePolicy", "Fail");
        Ok(Some(Self {
            name: policy.name.clone(),
            reach,
            rules,
            param_kind: policy.take("paramKind")?,
            ignores_errors: policy.take_if("failurePolicy", "Ignore"),
        }))
    }

    /// One ClusterPolicy for each param that the binding selects.
    fn bind(
        &self,
        name: &str,
        at: usize,
        all: &mut [Foreign],
        known: &KnownKinds,
    ) -> Result<Vec<Value>, InputError> {
        let binding = &mut all[at];
        let action = validation_action(binding)?;
        let own = Reach::read(binding, "matchResources", known, self.reach.resources.clone())?;
        let reach = self.reach.and(&own);
        if reach.resources.is_empty() {
            binding.leave_out(format_args!("it matches nothing that {} does", self.name));
            return Ok(Vec::new());
        }
        let kinds = reach.resources.kind_rules();
        let mut objects = Vec::new();
        for param in params::select(self.param_kind.as_ref(), at, all, known)? {
            for (part, kinds) in kinds.chunks(MAX_KINDS).enumerate() {
                let mut name = format!("{name}{}", param.suffix);
                if part > 0 {
                    name += &format!("-{}", part + 1);
                }
                objects.push(json!({
                    "apiVersion": API_VERSION,
                    "kind": Kind::ClusterPolicy.name(),
                    "metadata": {"name": name},
                    "spec": self.spec(&reach, kinds, &param, action),
                }));
            }
        }
        Ok(objects)
    }

    fn spec(&self, reach: &Reach, kinds: &[Value], param: &Param, action: Option<&str>) -> Value {
        let namespaces = match &param.only_for {
            Some(namespace) => reach.namespaces.and(&Selector::of_namespace(namespace)),
            None => reach.namespaces.clone(),
        };
        let mut conditions = Vec::from_iter(reach.resources.condition_on_names());
        let mut settings = json!({
            "dialect": "Kubernetes",
            "onError": self.ignores_errors.then_some("Ignore"),
            "params": param.object,
            "variables": self.rules.variables,
            "validate": self.rules.validations,
        });
        // The webhook of a policy that cannot refuse is skipped in silence if a condition gives an error.
        let must_report_errors = action.is_some() && !self.ignores_errors;
        if self.rules.conditions_fit_into_match && !must_report_errors {
            conditions.extend(self.rules.conditions.iter().cloned());
        } else {
            settings["conditions"] = json!(self.rules.conditions);
        }
        without_empty_fields(json!({
            "plugin": {"bundled": "cel"},
            "match": without_empty_fields(json!({
                "kinds": kinds,
                "namespaceSelector": namespaces.to_json(),
                "objectSelector": reach.objects.to_json(),
                "conditions": conditions,
            })),
            "settings": without_empty_fields(settings),
            "failurePolicy": self.ignores_errors.then_some("Ignore"),
            "validationAction": action,
        }))
    }
}

impl Reach {
    /// `unlisted` is what it applies to if it has no `resourceRules`.
    fn read(
        object: &mut Foreign,
        path: &str,
        known: &KnownKinds,
        unlisted: Resources,
    ) -> Result<Self, InputError> {
        object.take_if(&format!("{path}.matchPolicy"), "Equivalent");
        Ok(Self {
            resources: Resources::read(object, path, known, unlisted)?,
            namespaces: Selector::read(object, &format!("{path}.namespaceSelector"))?,
            objects: Selector::read(object, &format!("{path}.objectSelector"))?,
        })
    }

    fn and(&self, other: &Self) -> Self {
        Self {
            resources: self.resources.and(&other.resources),
            namespaces: self.namespaces.and(&other.namespaces),
            objects: self.objects.and(&other.objects),
        }
    }
}

/// The strongest of the binding's actions. `None` is berth's default, which refuses.
fn validation_action(binding: &mut Foreign) -> Result<Option<&'static str>, InputError> {
    let written: Vec<String> = binding.take("validationActions")?.unwrap_or_default();
    let known = [("Deny", None), ("Warn", Some("Warn")), ("Audit", Some("Record"))];
    let are_known = written.iter().all(|own| known.iter().any(|(name, _)| name == own));
    match known.into_iter().find(|(name, _)| written.iter().any(|own| own == name)) {
        Some((_, action)) if are_known => Ok(action),
        _ => Err(binding.error("spec.validationActions: list Deny, Warn or Audit")),
    }
}
