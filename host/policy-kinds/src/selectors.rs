//! A policy's `match`: the kinds, operations, namespaces and objects that it acts on.

use berth_expressions::Condition;
use berth_objects::json::items;
use berth_objects::{BuiltInKind, FieldError, Kind, LabelSelector, check_name, decode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_KINDS: usize = 64;
const MAX_CONDITIONS: usize = 16;

/// The kinds through which berth runs and is repaired, or which no webhook is asked about. A group
/// with no kinds is closed as a whole.
const CLOSED: [(&str, &[&str]); 7] = [
    ("", &["Binding", "Event"]),
    ("admissionregistration.k8s.io", &[]),
    ("authentication.k8s.io", &[]),
    ("authorization.k8s.io", &[]),
    ("coordination.k8s.io", &[]),
    ("events.k8s.io", &[]),
    (
        "berth.dev",
        &[
            "ClusterPolicy",
            "CreditLedger",
            "Override",
            "Policy",
            "PolicyException",
            "PrivacyLedger",
            "TaskRecord",
            "UsageLedger",
            "UsageProfile",
        ],
    ),
];

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selectors {
    /// The kinds of object that the policy acts on; only pods by default.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_KINDS))]
    pub kinds: Vec<KindRule>,
    /// Selects objects by the labels of their namespace; all namespaces by default.
    pub namespace_selector: LabelSelector,
    /// Selects pods and pod templates by their labels; all by default.
    pub pod_selector: LabelSelector,
    /// Selects objects by their own labels, before or after an update; all by default.
    #[serde(skip_serializing_if = "LabelSelector::is_empty")]
    pub object_selector: LabelSelector,
    /// Expressions that must all hold for the policy's admission hooks to run. They have no effect
    /// on placement.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_CONDITIONS))]
    pub conditions: Vec<MatchCondition>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KindRule {
    /// The kind's API group, such as apps. The default is empty, which is the core group.
    #[serde(default)]
    pub group: String,
    /// The kind's name as in a manifest, such as Deployment.
    pub kind: String,
    /// The API version in which the plugin sees the objects; the cluster's preferred one by
    /// default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The operations that the policy acts on; CREATE and UPDATE by default.
    #[serde(default = "usual_operations")]
    #[schemars(length(min = 1, max = 3))]
    pub operations: Vec<Operation>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    #[default]
    Create,
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MatchCondition {
    /// A name for the condition, which appears in messages.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// A CEL expression that must be true. It can read `object`, `oldObject` and `request`.
    pub expression: String,
}

fn usual_operations() -> Vec<Operation> {
    vec![Operation::Create, Operation::Update]
}

impl Selectors {
    /// Its `kinds`, or else what a policy without any acts on.
    pub fn rules(&self) -> Vec<KindRule> {
        if self.kinds.is_empty() { vec![KindRule::new("", "Pod")] } else { self.kinds.clone() }
    }

    pub fn names_pods(&self) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(KindRule::is_for_pods)
    }

    pub fn names(&self, group: &str, kind: &str, operation: Operation) -> bool {
        if self.kinds.is_empty() {
            return (group, kind) == ("", "Pod") && operation != Operation::Delete;
        }
        let is_it = |rule: &KindRule| rule.group == group && rule.kind == kind;
        self.kinds.iter().any(|rule| is_it(rule) && rule.operations.contains(&operation))
    }

    pub(crate) fn check(&self) -> Result<(), FieldError> {
        self.namespace_selector.check("namespaceSelector")?;
        self.pod_selector.check("podSelector")?;
        self.object_selector.check("objectSelector")?;
        for (field, count, most) in [
            ("kinds", self.kinds.len(), MAX_KINDS),
            ("conditions", self.conditions.len(), MAX_CONDITIONS),
        ] {
            if count > most {
                return Err(FieldError::new(
                    field,
                    format!("has {count} items, and the limit is {most}"),
                ));
            }
        }
        for (at, rule) in self.kinds.iter().enumerate() {
            rule.check().map_err(|error| error.under(&format!("kinds[{at}]")))?;
        }
        for (at, condition) in self.conditions.iter().enumerate() {
            let path = format!("conditions[{at}].expression");
            condition.compile().map_err(|problem| FieldError::new(path, problem))?;
        }
        Ok(())
    }

    /// For a stored `match` that is not valid: every object of the valid kinds that it names.
    /// `None` if it names only others.
    pub fn widest_reading(written: &Value) -> Option<Self> {
        let rules = items(&written["kinds"]).take(MAX_KINDS);
        let read = rules.filter_map(|rule| decode::<KindRule>(rule).ok());
        let kinds = Vec::from_iter(read.filter(|rule| rule.check().is_ok()));
        let names_none = written["kinds"][0].is_null();
        (names_none || !kinds.is_empty()).then(|| Self { kinds, ..Self::default() })
    }
}

impl KindRule {
    pub fn new(group: &str, kind: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
            version: None,
            operations: usual_operations(),
        }
    }

    pub fn is_for_pods(&self) -> bool {
        self.group.is_empty() && self.kind == "Pod"
    }

    /// Any custom kind may.
    pub fn may_have_a_pod_template(&self) -> bool {
        BuiltInKind::find(&self.group, &self.kind).is_none_or(BuiltInKind::has_a_pod_template)
    }

    fn check(&self) -> Result<(), FieldError> {
        let Self { group, kind, version, operations } = self;
        if group.contains(['/', '*']) || group == "v1" || group == "core" {
            return Err(FieldError::new(
                "group",
                format!(
                    "{group:?} is no API group; write one like apps, or \"\" for the core group"
                ),
            ));
        } else if !group.is_empty() {
            check_name("group", group)?;
        }
        if let Some(version) = version {
            berth_objects::check_label("version", version)?;
        }
        if operations.is_empty() {
            return Err(FieldError::new(
                "operations",
                "is empty; leave it out for CREATE and UPDATE",
            ));
        }
        self.check_spelling()?;
        let is_closed = |(own, kinds): &(&str, &[&str])| {
            own == group && (kinds.is_empty() || kinds.contains(&kind.as_str()))
        };
        if CLOSED.iter().any(is_closed) {
            return Err(FieldError::new(
                "kind",
                format!(
                    "no policy can match a {kind}, since berth needs that kind to run and to be repaired"
                ),
            ));
        }
        Ok(())
    }

    /// A rule about a kind that does not exist would silently do nothing.
    fn check_spelling(&self) -> Result<(), FieldError> {
        let Self { group, kind, .. } = self;
        if BuiltInKind::find(group, kind).is_some() {
            return Ok(());
        }
        // Groups without a dot are Kubernetes' own, and other groups may reuse any name.
        let mut suspects =
            BuiltInKind::all().filter(|own| own.group == group || !group.contains('.'));
        let meant = suspects.find(|own| {
            own.kind == kind
                || own.plural().eq_ignore_ascii_case(kind)
                || berth_objects::misspelling_of(kind, &[own.kind]).is_some()
        });
        if let Some(meant) = meant {
            let problem = format!(
                "there is no {kind} in the group {group:?}; write {{group: {:?}, kind: {}}}",
                meant.group, meant.kind
            );
            return Err(FieldError::new("kind", problem));
        }
        let is_own = |own: Kind| own.is_own() && own.name() == kind;
        if group == "berth.dev" && !Kind::from_word(kind).is_some_and(is_own) {
            return Err(FieldError::new(
                "kind",
                format!("berth has no {kind}; `berth crds` lists its kinds"),
            ));
        }
        let is_a_kind = kind.starts_with(|first: char| first.is_ascii_uppercase())
            && kind.len() <= 63
            && kind.chars().all(|each| each.is_ascii_alphanumeric());
        if !is_a_kind {
            return Err(FieldError::new(
                "kind",
                format!("{kind:?} is no kind; write it as a manifest does, such as Deployment"),
            ));
        }
        Ok(())
    }
}

/// As kubectl takes it, such as `Deployment.apps`.
impl std::fmt::Display for KindRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

impl MatchCondition {
    pub const VARIABLES: [&str; 3] = ["object", "oldObject", "request"];

    pub fn compile(&self) -> Result<Condition, String> {
        Condition::compile(&self.expression, &Self::VARIABLES)
    }

    /// Its name, or else its expression.
    pub fn title(&self) -> &str {
        if self.name.is_empty() { self.expression.trim() } else { &self.name }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn problem(group: &str, kind: &str) -> String {
        KindRule::new(group, kind).check().err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_slip_in_a_kind_is_named_and_other_groups_may_reuse_a_name() {
        for (group, kind) in [
            ("", "Deployment"),
            ("apps", "deployments"),
            ("apps", "Deploymnet"),
            ("extensions", "Deployment"),
        ] {
            assert!(
                problem(group, kind).ends_with(r#"write {group: "apps", kind: Deployment}"#),
                "{group} {kind}"
            );
        }
        assert!(problem("apps/v1", "Deployment").starts_with("group: "));
        assert!(problem("example.com", "*").contains("is no kind"));
        assert_eq!(problem("serving.knative.dev", "Service"), "");
        assert_eq!(problem("berth.dev", "Task"), "");
    }

    #[test]
    fn the_kinds_that_berth_is_repaired_with_cannot_be_matched() {
        for (group, kind) in [
            ("coordination.k8s.io", "Lease"),
            ("berth.dev", "Override"),
            ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
        ] {
            assert!(problem(group, kind).contains("no policy can match"), "{kind}");
        }
    }

    #[test]
    fn an_invalid_match_for_other_kinds_never_reaches_pods() {
        let lease = json!({"group": "coordination.k8s.io", "kind": "Lease"});
        assert_eq!(Selectors::widest_reading(&json!({"kinds": [lease]})), None);
        let rest = Selectors::widest_reading(&json!({"kinds": [lease, {"kind": "Service"}]}));
        assert_eq!(rest.map(|own| own.kinds), Some(vec![KindRule::new("", "Service")]));
        assert_eq!(Selectors::widest_reading(&Value::Null), Some(Selectors::default()));
    }
}
