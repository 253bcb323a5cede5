//! Finds the slips in one Tenant that would leave a rule without effect.

use berth_engine::GPU_RESOURCE;
use berth_objects::{FieldError, Quantities, check_label, check_name, misspelling_of};

use super::{DEVICES, Flavor, HOOKS, PluginRules, Tenant, positive_ms};
use crate::policy::MAX_WEIGHT;

/// Each is judged on every node and for every pod.
const MAX_FLAVORS: usize = 64;

type Checked = Result<(), FieldError>;

fn wrong(path: &str, problem: impl Into<String>) -> Checked {
    Err(FieldError::new(format!("spec.{path}"), problem.into()))
}

impl Tenant {
    pub fn check(&self) -> Checked {
        self.namespaces.iter().try_for_each(|name| check_label("spec.namespaces", name))?;
        self.check_pods()?;
        check_quota("", [&self.guaranteed, &self.limit, &self.lending_limit], false)?;
        check_resources("userLimit", &self.user_limit)?;
        if self.flavors.len() > MAX_FLAVORS {
            return wrong("flavors", format!("give at most {MAX_FLAVORS}"));
        }
        for (at, flavor) in self.flavors.iter().enumerate() {
            flavor.check(&format!("flavors[{at}]"), &self.flavors[..at])?;
        }
        if !(self.weight > 0.0 && self.weight <= MAX_WEIGHT) {
            return wrong("weight", format!("must be above 0, and at most {MAX_WEIGHT}"));
        }
        if self.budget.as_ref().is_some_and(|own| own.gpu_hours.or(own.credit).is_none()) {
            return wrong("budget", "give gpuHours, credit or both");
        }
        for (path, written) in [
            ("timeLimit.default", &self.time_limit.default),
            ("timeLimit.max", &self.time_limit.max),
        ] {
            if written.is_some() && positive_ms(written).is_none() {
                return wrong(path, "write a time above 0, like 90m, 12h or 2d");
            }
        }
        self.policies.iter().try_for_each(check_plugin_rules)
    }

    fn check_pods(&self) -> Checked {
        self.parent.iter().try_for_each(|name| check_name("spec.parent", name))?;
        if let Some(selector) = &self.pod_selector {
            selector.check("spec.podSelector")?;
            if self.parent.is_none() {
                return wrong("podSelector", "it selects among a parent's pods, so name a parent");
            }
        }
        for (at, queue) in self.queues.iter().enumerate() {
            check_name(&format!("spec.queues[{at}].name"), &queue.name)?;
            let path = format!("spec.queues[{at}].namespace");
            queue.namespace.iter().try_for_each(|name| check_label(&path, name))?;
        }
        Ok(())
    }
}

impl Flavor {
    fn check(&self, path: &str, earlier: &[Self]) -> Checked {
        check_name(&format!("spec.{path}.name"), &self.name)?;
        if !self.selects_something() {
            return wrong(path, "give a nodeSelector or a deviceClass");
        }
        let is_twin = |other: &&Self| {
            other.name == self.name
                || (&other.node_selector, &other.device_class)
                    == (&self.node_selector, &self.device_class)
        };
        if let Some(twin) = earlier.iter().find(is_twin) {
            return wrong(path, format!("it repeats the flavor {}; merge the two", twin.name));
        }
        let amounts = [&self.guaranteed, &self.limit, &self.lending_limit];
        check_quota(&format!("{path}."), amounts, self.device_class.is_some())
    }
}

fn check_quota(prefix: &str, amounts: [&Quantities; 3], is_of_devices: bool) -> Checked {
    let paths = ["guaranteed", "limit", "lendingLimit"].map(|field| format!("{prefix}{field}"));
    for (path, amounts) in paths.iter().zip(amounts) {
        if !is_of_devices {
            check_resources(path, amounts)?;
        } else if amounts.keys().any(|name| name != DEVICES) {
            return wrong(path, format!("with a deviceClass, write only `{DEVICES}`"));
        }
    }
    let [guaranteed, limit, _] = amounts;
    match guaranteed.iter().find(|(name, amount)| limit.get(*name).is_some_and(|own| *amount > own))
    {
        Some((name, _)) => wrong(&paths[0], format!("its {name} is above the limit")),
        None => Ok(()),
    }
}

fn check_resources(path: &str, amounts: &Quantities) -> Checked {
    let is_known = |name: &&String| {
        ["cpu", "memory", "ephemeral-storage", "pods"].contains(&name.as_str())
            || name.starts_with("hugepages-")
            || (name.contains('/')
                && !name.starts_with("requests.")
                && !name.starts_with("limits.")
                && misspelling_of(name, &[GPU_RESOURCE]).is_none())
    };
    match amounts.keys().find(|name| !is_known(name)) {
        Some(name) => wrong(
            path,
            format!(
                "{name:?} is not a resource; write cpu, memory, pods or one like {GPU_RESOURCE}"
            ),
        ),
        None => Ok(()),
    }
}

fn check_plugin_rules(rules: &PluginRules) -> Checked {
    if let Some(hook) = rules.hooks.iter().find(|hook| !HOOKS.contains(&hook.as_str())) {
        wrong(
            "policies.hooks",
            format!("there is no hook {hook:?}; there are {}", HOOKS.join(", ")),
        )
    } else if rules.cpu.milli() == 0 || !(0.0..=MAX_WEIGHT).contains(&rules.max_weight) {
        wrong("policies", format!("cpu must be above 0, and maxWeight from 0 to {MAX_WEIGHT}"))
    } else {
        Ok(())
    }
}
