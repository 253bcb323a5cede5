//! The API server's checks on the fields that berth reads.

use std::collections::BTreeSet;

use super::{Container, PodView, Quantities, Requirements, TolerationOperator};
use crate::meta::check_requirement;
use crate::{FieldError, check_label};

type Checked = Result<(), FieldError>;

fn require(holds: bool, path: &str, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(FieldError::new(path, problem())) }
}

pub(crate) fn check_resource_names(path: &str, amounts: &Quantities) -> Checked {
    amounts.iter().try_for_each(|(name, amount)| {
        let native = matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage")
            || name.starts_with("hugepages-");
        require(native || name.contains('/'), path, || {
            format!("{name:?} is not a resource; write cpu, memory or one like nvidia.com/gpu")
        })?;
        require(native || amount.is_whole(), path, || {
            let shares =
                format!("ask for part of a GPU by the annotation {}", super::GPUS_ANNOTATION);
            format!("{name} must be a whole number; {shares}")
        })
    })
}

impl Requirements {
    fn check(&self) -> Checked {
        check_resource_names("resources.requests", &self.requests)?;
        check_resource_names("resources.limits", &self.limits)?;
        check_within("resources.requests", &self.requests, "the limit", &self.limits)
    }
}

fn check_within(path: &str, amounts: &Quantities, what: &str, bounds: &Quantities) -> Checked {
    amounts.iter().try_for_each(|(name, amount)| {
        let bound = bounds.get(name).unwrap_or(amount);
        require(amount <= bound, path, || format!("{amount} of {name} is above {what} of {bound}"))
    })
}

impl PodView {
    pub(super) fn check(&self) -> Checked {
        let spec = &self.spec;
        self.metadata.check_keys()?;
        require(!spec.containers.is_empty(), "spec.containers", || {
            "at least one is required".into()
        })?;
        for (index, volume) in spec.volumes.iter().enumerate() {
            check_label(&format!("spec.volumes[{index}].name"), &volume.name)?;
        }
        let mut names = BTreeSet::new();
        for (list, containers) in
            [("initContainers", &spec.init_containers), ("containers", &spec.containers)]
        {
            for (index, container) in containers.iter().enumerate() {
                let name = &container.name;
                require(names.insert(name), "name", || format!("{name:?} is used twice"))
                    .and_then(|()| self.check_container(container))
                    .map_err(|error| error.under(&format!("spec.{list}[{index}]")))?;
            }
        }
        spec.resources.check().map_err(|error| error.under("spec"))?;
        let whole_pod = spec.resources.effective_requests();
        check_within(
            "spec.resources",
            &self.container_requests(),
            "the pod's own amount",
            &whole_pod,
        )?;
        self.check_placement()?;
        self.gpu_demand().map(drop)
    }

    fn check_container(&self, container: &Container) -> Checked {
        check_label("name", &container.name)?;
        container.resources.check()?;
        require(container.env.iter().all(|var| !var.name.is_empty()), "env", || {
            "a name is empty".into()
        })?;
        let limits = &container.resources.limits;
        check_within("resources.limits", limits, "the pod's limit", &self.spec.resources.limits)?;
        container.volume_mounts.iter().try_for_each(|mount| {
            let exists = self.spec.volumes.iter().any(|volume| volume.name == mount.name);
            require(exists, "volumeMounts", || format!("there is no volume named {:?}", mount.name))
        })
    }

    fn check_placement(&self) -> Checked {
        const PATH: &str = "spec.affinity.nodeAffinity";
        let affinity = &self.spec.affinity.node_affinity;
        for preferred in &affinity.preferred {
            require((1..=100).contains(&preferred.weight), PATH, || {
                "a weight is from 1 to 100".into()
            })?;
        }
        let required = affinity.required.iter().flat_map(|selector| &selector.node_selector_terms);
        for term in required.chain(affinity.preferred.iter().map(|preferred| &preferred.preference))
        {
            let mut requirements = term.match_expressions.iter().chain(&term.match_fields);
            requirements.try_for_each(|requirement| check_requirement(PATH, requirement))?;
            let by_name = term.match_fields.iter().all(|field| field.key == "metadata.name");
            require(by_name, PATH, || "matchFields takes only the key metadata.name".into())?;
        }
        self.spec.tolerations.iter().try_for_each(|toleration| {
            let exists = toleration.operator == Some(TolerationOperator::Exists);
            require(exists || !toleration.key.is_empty(), "spec.tolerations", || {
                "one without a key needs `operator: Exists`".into()
            })
        })
    }
}
