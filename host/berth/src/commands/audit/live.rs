//! What an audit reads of a cluster, besides the objects that it judges.

use anyhow::Result;
use berth_cluster::ClusterRemote;
use berth_files::Source;
use berth_objects::Kind;
use berth_policy::Loader;
use berth_policy_kinds::{Action, PluginRef, Policy, facts};
use berth_server::{ClientError, ObjectName, Remote};
use serde_json::Value;

use crate::commands::rollout::Operator;
use crate::output;

/// What admission goes by.
const SURROUNDINGS: [Kind; 7] = [
    Kind::Namespace,
    Kind::Tenant,
    Kind::PolicyException,
    Kind::LimitRange,
    Kind::ResourceQuota,
    Kind::UsageProfile,
    Kind::Node,
];

pub struct Live {
    pub cluster: ClusterRemote,
    pub operator: Operator,
}

impl Live {
    /// An account that may read only its own namespace still gets an audit of that.
    fn list_or_warn(&self, kind: Kind) -> Vec<Value> {
        match self.cluster.list(kind, self.operator.namespace.as_deref()) {
            Ok(all) => all,
            Err(ClientError::NotFound(_)) => Vec::new(),
            Err(error) => {
                output::warn(format_args!("{} are left out: {error}", kind.plural()));
                Vec::new()
            }
        }
    }

    /// As they serve: without the disabled ones, and after any promotion or undo.
    pub(super) fn policies(&self) -> Result<Vec<Policy>> {
        let mut overrides = berth_policy_kinds::Overrides::new(&self.operator.system_namespace);
        let homes = match self.operator.namespace.as_deref() {
            Some(own) => vec![Some(own), Some(self.operator.system_namespace.as_str())],
            None => vec![None],
        };
        for home in homes {
            match self.operator.overrides(home) {
                Ok(found) => overrides.all.extend(found.all),
                Err(error) => output::warn(format_args!("overrides are left out: {error}")),
            }
        }
        let mut policies = Vec::new();
        for kind in [Kind::ClusterPolicy, Kind::Policy] {
            let mut stored = self.list_or_warn(kind);
            // A team's count of policies keeps its oldest.
            stored.sort_by_key(|each| {
                berth_objects::json::time(&each["metadata"]["creationTimestamp"])
            });
            for object in stored {
                match Policy::parse(kind, &object) {
                    Ok(policy) if overrides.find(Action::Disable, Some(&policy)).is_some() => {}
                    Ok(policy) => policies.push(overrides.applied_to(policy)),
                    Err(error) => output::warn(format_args!(
                        "the policy {} is left out: {error}",
                        object["metadata"]["name"]
                    )),
                }
            }
        }
        Ok(policies)
    }

    /// With the ConfigMaps that these policies' facts are read from, and without what `is_given` in a file.
    pub(super) fn surroundings(
        &self,
        policies: &[Policy],
        is_given: impl Fn(&Value) -> bool,
    ) -> Source {
        let mut objects =
            Vec::from_iter(SURROUNDINGS.into_iter().flat_map(|kind| self.list_or_warn(kind)));
        for source in policies.iter().flat_map(Policy::all_sources) {
            if let facts::Source::ConfigMap { namespace, name } = source {
                objects.extend(
                    self.cluster.get(&ObjectName::new(Kind::ConfigMap, &namespace, &name)).ok(),
                );
            }
        }
        objects.retain(|each| !is_given(each));
        Source {
            name: "the cluster".into(),
            text: berth_server::list(objects).to_string(),
            in_folder: false,
        }
    }

    /// Hands the loader the plugins that were pushed to the cluster.
    pub(super) fn offer_plugins(&self, policies: &[Policy], loader: &mut Loader) {
        let pushed = policies
            .iter()
            .flat_map(|policy| &policy.spec.plugin)
            .filter(|own| matches!(own, PluginRef::Pushed(_)));
        for component in pushed.filter_map(|own| self.cluster.kept_plugin(own).ok().flatten()) {
            loader.sources.offer(component);
        }
    }
}
