//! A plugin's answers as the host's types.

use super::{convert_all, wit};
use crate::contract::{admission, lifecycle, placement, types};

impl From<wit::types::Amount> for types::Amount {
    fn from(amount: wit::types::Amount) -> Self {
        Self { name: amount.name, value: amount.value }
    }
}

impl From<wit::types::Operator> for types::Operator {
    fn from(operator: wit::types::Operator) -> Self {
        match operator {
            wit::types::Operator::In => Self::In,
            wit::types::Operator::NotIn => Self::NotIn,
            wit::types::Operator::Exists => Self::Exists,
            wit::types::Operator::DoesNotExist => Self::DoesNotExist,
            wit::types::Operator::Gt => Self::Gt,
            wit::types::Operator::Lt => Self::Lt,
        }
    }
}

impl From<wit::types::Requirement> for types::Requirement {
    fn from(requirement: wit::types::Requirement) -> Self {
        Self {
            key: requirement.key,
            operator: requirement.operator.into(),
            values: requirement.values,
        }
    }
}

impl From<wit::types::Refusal> for types::Refusal {
    fn from(refusal: wit::types::Refusal) -> Self {
        Self { reason: refusal.reason, retry_at: refusal.retry_at }
    }
}

impl From<wit::lifecycle::Description> for lifecycle::Description {
    fn from(description: wit::lifecycle::Description) -> Self {
        Self {
            name: description.name,
            version: description.version,
            summary: description.summary,
            settings_schema: description.settings_schema,
        }
    }
}

impl From<wit::lifecycle::Needs> for lifecycle::Needs {
    fn from(needs: wit::lifecycle::Needs) -> Self {
        Self {
            node_labels: needs.node_labels,
            residents: needs.residents,
            idle_hooks: needs.idle_hooks,
            facts: needs.facts,
        }
    }
}

impl From<wit::admission::ContainerRole> for admission::ContainerRole {
    fn from(role: wit::admission::ContainerRole) -> Self {
        match role {
            wit::admission::ContainerRole::Init => Self::Init,
            wit::admission::ContainerRole::Sidecar => Self::Sidecar,
            wit::admission::ContainerRole::App => Self::App,
        }
    }
}

impl From<wit::admission::Requirements> for admission::Requirements {
    fn from(resources: wit::admission::Requirements) -> Self {
        Self { requests: convert_all(resources.requests), limits: convert_all(resources.limits) }
    }
}

impl From<wit::inject::NewContainer> for admission::NewContainer {
    fn from(container: wit::inject::NewContainer) -> Self {
        Self { role: container.role.into(), first: container.first, json: container.json }
    }
}

impl From<wit::inject::ContainerItem> for admission::ContainerItem {
    fn from(item: wit::inject::ContainerItem) -> Self {
        Self { container: item.container, json: item.json, overwrite: item.overwrite }
    }
}

impl From<wit::inject::Entry> for admission::Entry {
    fn from(entry: wit::inject::Entry) -> Self {
        Self { key: entry.key, value: entry.value, overwrite: entry.overwrite }
    }
}

impl From<wit::inject::Preference> for admission::Preference {
    fn from(preference: wit::inject::Preference) -> Self {
        Self { weight: preference.weight, requirements: convert_all(preference.requirements) }
    }
}

impl From<wit::inject::Change> for admission::Change {
    fn from(change: wit::inject::Change) -> Self {
        match change {
            wit::inject::Change::Container(container) => Self::Container(container.into()),
            wit::inject::Change::Volume(json) => Self::Volume(json),
            wit::inject::Change::Mount(item) => Self::Mount(item.into()),
            wit::inject::Change::Env(item) => Self::Env(item.into()),
            wit::inject::Change::Label(entry) => Self::Label(entry.into()),
            wit::inject::Change::Annotation(entry) => Self::Annotation(entry.into()),
            wit::inject::Change::Toleration(json) => Self::Toleration(json),
            wit::inject::Change::RequireNodes(all) => Self::RequireNodes(convert_all(all)),
            wit::inject::Change::PreferNodes(preference) => Self::PreferNodes(preference.into()),
            wit::inject::Change::SchedulerName(name) => Self::SchedulerName(name),
        }
    }
}

impl From<wit::size::Sizing> for admission::Sizing {
    fn from(sizing: wit::size::Sizing) -> Self {
        Self {
            container: sizing.container,
            resources: sizing.resources.into(),
            reason: sizing.reason,
            advice_only: sizing.advice_only,
        }
    }
}

impl From<wit::validate::Verdict> for admission::Verdict {
    fn from(verdict: wit::validate::Verdict) -> Self {
        match verdict {
            wit::validate::Verdict::Allow => Self::Allow,
            wit::validate::Verdict::Warn(warning) => Self::Warn(warning),
            wit::validate::Verdict::Refuse(reason) => Self::Refuse(reason),
        }
    }
}

impl From<wit::place::Refused> for placement::Refused {
    fn from(refused: wit::place::Refused) -> Self {
        Self { refusal: refused.refusal.into(), nodes: refused.nodes }
    }
}
