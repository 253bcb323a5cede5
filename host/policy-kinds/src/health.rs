//! What `berth doctor` reports, and the checks that need only objects.

use berth_objects::json::{given, text};
use berth_objects::{Kind, Time, why_it_waits};
use serde::Serialize;
use serde_json::Value;

use crate::{Action, Override, PolicyException};

const TURN_ON_WEBHOOKS: &str =
    "turn on the chart's webhook.enabled, or give --webhook-listen and --webhook-url";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    Problem,
}

/// Its JSON form is a public interface.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Severity,
    pub message: String,
    /// Each thing that is missing or differs.
    pub details: Vec<String>,
    pub mend: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl ToString) -> Self {
        Self {
            check,
            verdict: Severity::Ok,
            message: message.to_string(),
            details: Vec::new(),
            mend: None,
        }
    }

    pub fn warning(check: &'static str, message: impl ToString, mend: impl ToString) -> Self {
        Self {
            verdict: Severity::Warning,
            mend: Some(mend.to_string()),
            ..Self::ok(check, message)
        }
    }

    pub fn problem(check: &'static str, message: impl ToString, mend: impl ToString) -> Self {
        Self { verdict: Severity::Problem, ..Self::warning(check, message, mend) }
    }

    pub fn unchecked(check: &'static str, cause: impl std::fmt::Display) -> Self {
        let mend = "mend what is above, or run this with an administrator's rights";
        Self::warning(check, format!("it cannot be checked: {cause}"), mend)
    }
}

/// Of the policies, the tenants and the overrides, and of any trouble with Reservations or scattered room.
pub fn of_objects<E: std::fmt::Display>(
    list: impl Fn(Kind) -> Result<Vec<Value>, E>,
) -> Vec<Finding> {
    type Judge = fn(&Value) -> Vec<Finding>;
    let checks: [(_, &[Kind], Judge, _); 3] = [
        (
            "policies",
            &[Kind::ClusterPolicy, Kind::Policy],
            policy,
            "all are ready, and none has failed",
        ),
        ("tenants", &[Kind::Tenant], tenant, "all are in force"),
        ("overrides", &[Kind::Override], order, "nothing is paused"),
    ];
    let each = checks.into_iter().flat_map(|(check, kinds, judge, well)| {
        match kinds
            .iter()
            .map(|kind| list(*kind))
            .collect::<Result<Vec<_>, E>>()
            .map(|all| all.concat())
        {
            Err(error) => vec![Finding::unchecked(check, error)],
            Ok(all) => match Vec::from_iter(all.iter().flat_map(judge)) {
                none if none.is_empty() => {
                    vec![Finding::ok(check, if all.is_empty() { "there are none" } else { well })]
                }
                found => found,
            },
        }
    });
    let reservations = list(Kind::Reservation).unwrap_or_default();
    let moves = helpful_moves(&list(Kind::Pod).unwrap_or_default());
    let policies =
        [Kind::ClusterPolicy, Kind::Policy].map(|kind| list(kind).unwrap_or_default()).concat();
    let (orders, exceptions) =
        (list(Kind::Override).unwrap_or_default(), list(Kind::PolicyException).unwrap_or_default());
    each.chain(orders.iter().filter_map(|each| unshown_disable(each, &policies)))
        .chain(exceptions.iter().filter_map(|each| exception(each, &policies)))
        .chain(reservations.iter().filter_map(reservation))
        .chain(moves)
        .collect()
}

/// `name`, or `namespace/name` for a team's policy.
fn id_of(policy: &Value) -> String {
    let namespace = given(&policy["metadata"]["namespace"]).map(|own| own + "/");
    namespace.unwrap_or_default() + &text(&policy["metadata"]["name"])
}

/// While berth is down, a policy's status does not tell of it.
fn unshown_disable(object: &Value, policies: &[Value]) -> Option<Finding> {
    let order = Override::parse(object).ok().filter(|own| own.action == Action::Disable)?;
    let (kind, name) = order.policy()?;
    let id = if kind == Kind::Policy {
        format!("{}/{name}", text(&object["metadata"]["namespace"]))
    } else {
        name.into()
    };
    let policy = policies.iter().find(|each| id_of(each) == id)?;
    (policy["status"]["conditions"][0]["reason"] != "Disabled").then(|| {
        let mend =
            format!("when its reason has passed, run `berth policy enable {}`", name_of(policy));
        Finding::warning("overrides", format!("{} is {order}", order.target), mend)
    })
}

fn exception(object: &Value, policies: &[Value]) -> Option<Finding> {
    let now = Time(jiff::Timestamp::now().as_millisecond().max(0) as u64);
    let problem = match PolicyException::parse(object) {
        Err(error) => error.to_string(),
        Ok(own) if own.expires <= now => format!("it expired at {}", own.expires),
        Ok(own) => {
            let unknown =
                own.policies.iter().find(|id| policies.iter().all(|each| id_of(each) != **id))?;
            format!("there is no policy {unknown}")
        }
    };
    Some(Finding::warning(
        "exceptions",
        format!("{}: {problem}", name_of(object)),
        "correct or delete the PolicyException",
    ))
}

fn reservation(object: &Value) -> Option<Finding> {
    let ready = &object["status"]["conditions"][0];
    (ready["status"] == "False" && ready["reason"] != "Ended").then(|| {
        let message = format!("{}: {}", name_of(object), text(&ready["message"]));
        Finding::warning("reservations", message, "change its time or its nodes")
    })
}

fn helpful_moves(pods: &[Value]) -> Option<Finding> {
    let mut lines = Vec::from_iter(pods.iter().filter_map(|pod| {
        let moves = why_it_waits(pod)?.moves;
        (!moves.is_empty()).then(|| (name_of(pod), moves.join(", ")))
    }));
    // The members of a gang all say the same.
    lines.dedup_by(|next, first| next.1 == first.1);
    let details =
        Vec::from_iter(lines.iter().map(|(name, moves)| format!("for {name}, move {moves}")));
    let message = "some pods wait for room that moving others would make";
    let mend = "start berth with --consolidation=on";
    (!details.is_empty())
        .then(|| Finding { details, ..Finding::warning("consolidation", message, mend) })
}

/// As the commands take it.
fn name_of(object: &Value) -> String {
    let namespace = given(&object["metadata"]["namespace"]).map(|own| format!(" -n {own}"));
    text(&object["metadata"]["name"]) + &namespace.unwrap_or_default()
}

fn policy(object: &Value) -> Vec<Finding> {
    const CHECK: &str = "policies";
    let (name, status) = (name_of(object), &object["status"]);
    let (ready, candidate) = (&status["conditions"][0], &status["candidate"]);
    let (reason, mut found) = (text(&ready["reason"]), Vec::new());
    let said = format!("{name}: {reason}: {}", text(&ready["message"]));
    let mend = match reason.as_str() {
        "PluginNotFound" | "HashMismatch" => {
            "push it with `berth plugin push`, or correct spec.plugin".into()
        }
        "SourceNotAllowed" => {
            "allow its registry with --plugin-source, or the chart's plugins.sources".into()
        }
        "BadSignature" => "sign it with a key that --plugin-key names".into(),
        "FetchFailed" => "check the registry, berth's credentials for it, and its CA".into(),
        "InvalidSettings" => {
            "correct spec.settings; `berth plugin inspect` lists what it takes".into()
        }
        "NotAllowed" => "change the policy, or its Tenant's spec.policies".into(),
        "NoWebhook" => TURN_ON_WEBHOOKS.into(),
        "NotRegistered" => {
            "mend berth's rights to its webhook configurations, or the policy's selectors".into()
        }
        "UnknownKind" => {
            "install the kind's CustomResourceDefinition, or correct spec.match.kinds".into()
        }
        "InvalidCondition" => "correct spec.match.conditions".into(),
        "FactUnread" => "correct spec.facts, or --prometheus-url".into(),
        "FactUnmatched" => "correct the query or nodeLabel in spec.facts".into(),
        "Disabled" => format!("run `berth policy enable {name}`"),
        _ => format!("correct its spec, or run `berth rollout undo {name}`"),
    };
    if status["observedGeneration"] != object["metadata"]["generation"] || reason == "Loading" {
        found.push(Finding::warning(
            CHECK,
            format!("{name}: its spec has not been loaded yet"),
            "wait, and see that berth runs",
        ));
    } else if ["Disabled", "FactUnread", "FactUnmatched"].contains(&reason.as_str()) {
        found.push(Finding::warning(CHECK, said, mend));
    } else if ready["status"] != "True" || reason == "NoWebhook" {
        found.push(Finding::problem(CHECK, said, mend));
    }
    if let Some(order) = given(&status["override"]) {
        let message = format!("{name}: what serves differs from its manifest, as it was {order}");
        let mend = format!("write what `berth rollout status {name}` shows into its spec");
        found.push(Finding::warning(CHECK, message, mend));
    }
    if let Some(last) = given(&status["lastFailure"]) {
        let message =
            format!("{name}: {} of its calls have failed; the last: {last}", status["failures"]);
        found.push(Finding::warning(
            CHECK,
            message,
            format!("mend the plugin, or run `berth rollout undo {name}`"),
        ));
    }
    if let Some(message) = given(&candidate["message"]) {
        let message = format!("{name}: its candidate does not run: {message}");
        found.push(Finding::warning(CHECK, message, "correct or remove spec.candidate"));
    }
    found
}

fn tenant(object: &Value) -> Vec<Finding> {
    let ready = &object["status"]["conditions"][0];
    let message = format!("{}: {}", name_of(object), text(&ready["message"]));
    Vec::from_iter((ready["status"] == "False").then(|| {
        Finding::problem(
            "tenants",
            message,
            if ready["reason"] == "NoWebhook" { TURN_ON_WEBHOOKS } else { "correct its spec" },
        )
    }))
}

fn order(object: &Value) -> Vec<Finding> {
    let found = Override::parse(object).ok().and_then(|order| {
        let flag = match order.action {
            Action::Pause => "",
            Action::PausePreemption => " --preemption",
            _ => return None,
        };
        Some(Finding::warning(
            "overrides",
            order,
            format!("when its reason has passed, run `berth unpause{flag}`"),
        ))
    });
    Vec::from_iter(found)
}
