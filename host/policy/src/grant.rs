//! What the platform lets a team's policy do.

use std::collections::HashMap;

use berth_policy_kinds::{Operation, PluginRef, PluginRules, Policy, Tenants, parse_sha256};
use berth_registry::Prefix;
use berth_sandbox::{Hook, Limits};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Grant {
    pub(crate) team: String,
    tenant: String,
    pub(crate) rules: PluginRules,
    /// For each tenant above it that has rules, its name and the sources that it allows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sources_above: Vec<(String, Vec<String>)>,
    /// Whether the team has its greatest count of older policies.
    is_surplus: bool,
}

/// Hands out grants to policies, which must come oldest first.
pub struct Granter<'a> {
    tenants: &'a Tenants,
    counts: HashMap<String, usize>,
}

impl<'a> Granter<'a> {
    pub fn new(tenants: &'a Tenants) -> Self {
        Self { tenants, counts: HashMap::new() }
    }

    /// `None` for the platform's own policy. One from a source that is not allowed is not counted.
    /// It also tells a team's policy which further namespaces it acts on.
    pub fn next(&mut self, policy: &mut Policy) -> Option<Grant> {
        let namespace = policy.namespace.as_ref()?;
        policy.namespaces_below = self.tenants.namespaces_below(namespace);
        let (tenant, team) = (self.tenants.of(namespace), self.tenants.team(namespace));
        let above = self.tenants.above(namespace).skip(1).filter(|each| each.has_plugin_rules());
        let mut grant = Grant {
            team: team.clone(),
            tenant: tenant.name.clone(),
            rules: tenant.plugin_rules(),
            sources_above: above
                .map(|each| (each.name.clone(), each.plugin_rules().sources))
                .collect(),
            is_surplus: false,
        };
        let count = self.counts.entry(team).or_default();
        *count += usize::from(grant.refuser_of_source(policy).is_none());
        grant.is_surplus = *count > grant.rules.max_count;
        Some(grant)
    }
}

fn allows_source(sources: &[String], policy: &Policy) -> bool {
    let Some(plugin) = &policy.spec.plugin else { return true };
    sources.iter().any(|source| {
        let names_its_hash = parse_sha256(source).is_ok_and(|hash| plugin.sha256() == Some(&hash));
        names_its_hash
            || match plugin {
                PluginRef::Bundled { name, .. } => {
                    source == "bundled" || source.eq_ignore_ascii_case(name)
                }
                PluginRef::Pushed(_) => source == "pushed",
                PluginRef::Fetched { from, .. } => {
                    source == "fetched"
                        || source
                            .parse()
                            .ok()
                            .zip(from.parse().ok())
                            .is_some_and(|(prefix, from)| Prefix::covers(&prefix, &from))
                }
            }
    })
}

impl Grant {
    /// The highest tenant that does not allow the policy's source, with those that it does.
    fn refuser_of_source(&self, policy: &Policy) -> Option<(&String, &Vec<String>)> {
        let above = self.sources_above.iter().rev().map(|(tenant, sources)| (tenant, sources));
        above
            .chain([(&self.tenant, &self.rules.sources)])
            .find(|(_, own)| !allows_source(own, policy))
    }

    /// Before anything is compiled.
    pub(crate) fn check_policy(&self, policy: &Policy) -> Result<(), String> {
        let Self { tenant, rules, .. } = self;
        let kinds = &policy.spec.selectors.kinds;
        if let Some((tenant, sources)) = self.refuser_of_source(policy) {
            Err(format!("tenant {tenant} allows plugins only from [{}]", sources.join(", ")))
        } else if let Some((fact, _)) =
            policy.facts().find(|(_, source)| !rules.facts.contains(&source.kind()))
        {
            Err(format!(
                "fact {} is of a kind that tenant {tenant} does not allow in policies.facts",
                fact.name
            ))
        } else if let Some(rule) =
            kinds.iter().find(|rule| !rules.kinds.contains(&rule.to_string()))
        {
            Err(format!("tenant {tenant} does not list {rule} in policies.kinds"))
        } else if kinds.iter().any(|rule| rule.operations.contains(&Operation::Delete)) {
            // A team could otherwise keep its pods, or its namespace, from being removed.
            Err("only the platform's policies may match DELETE".into())
        } else if self.is_surplus {
            Err(format!(
                "tenant {tenant} allows {} policies, and has that many older ones; delete one, or ask the platform to raise policies.maxCount",
                rules.max_count
            ))
        } else {
            Ok(())
        }
    }

    /// With CPU time of its own, so that it holds up nothing that serves.
    pub(crate) fn for_shadow(&self) -> Self {
        Self { team: format!("{} (shadow)", self.team), ..self.clone() }
    }

    pub(crate) fn check_hooks(&self, hooks: &[Hook]) -> Result<(), String> {
        // These bear on other tenants' estimates and pods.
        if let Some(hook) = hooks.iter().find(|own| matches!(own, Hook::Predict | Hook::VictimCost))
        {
            return Err(format!(
                "its plugin has the {hook} hook, which only the platform's policies may have"
            ));
        }
        let is_allowed = |hook: Hook| {
            let needed = match hook {
                Hook::ValidateObject => Hook::Validate,
                Hook::RankDevices => Hook::Place,
                Hook::OrderQueue => Hook::Order,
                other => other,
            };
            self.rules.hooks.iter().any(|allowed| allowed == needed.name())
        };
        match hooks.iter().find(|hook| !is_allowed(**hook)) {
            Some(hook) => Err(format!(
                "its plugin has the {hook} hook, and tenant {} allows only [{}]",
                self.tenant,
                self.rules.hooks.join(", ")
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn lower(&self, limits: &Limits) -> Limits {
        let fuel = self.rules.fuel.map_or(limits.fuel, |own| own.min(limits.fuel));
        Limits {
            fuel,
            fuel_per_node: (u128::from(limits.fuel_per_node) * u128::from(fuel)
                / u128::from(limits.fuel.max(1))) as u64,
            memory_bytes: self
                .rules
                .memory
                .map_or(limits.memory_bytes, |own| limits.memory_bytes.min(own.units() as usize)),
            ..limits.clone()
        }
    }
}
