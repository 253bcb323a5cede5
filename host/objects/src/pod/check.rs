//! The API server's checks on the fields that berth reads.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Container, PodView, Quantities, Requirements, TolerationOperator};
use crate::decode::misspelling_of;
use crate::json::items;
use crate::meta::check_requirement;
use crate::{FieldError, Metadata, check_label};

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

/// Fields that belong one level in or out would otherwise pass as fields that berth does not know.
pub(super) fn check_indentation(pod: &Value) -> Checked {
    const OF_RESOURCES: [&str; 2] = ["requests", "limits"];
    const OF_POD: [&str; 5] =
        ["nodeSelector", "affinity", "tolerations", "volumes", "schedulerName"];
    let check = |holder: &Value, path: &str, strangers: &[&str]| {
        let mut inside =
            holder["resources"].as_object().into_iter().flatten().map(|(field, _)| field);
        if let Some(field) =
            inside.find(|field| !OF_RESOURCES.contains(&field.as_str()) && *field != "claims")
        {
            let problem =
                format!("unknown field {field:?}; amounts go under `requests` or `limits`");
            return Err(FieldError::new(format!("{path}.resources"), problem));
        }
        OF_RESOURCES.iter().chain(strangers).try_for_each(|field| {
            require(holder[field].is_null(), path, || {
                format!("`{field}` does not belong here; check its indentation")
            })
        })
    };
    check(pod, "", &OF_POD)?;
    check(
        &pod["spec"],
        "spec",
        &["labels", "annotations", "nodeAffinity", "podAffinity", "podAntiAffinity"],
    )?;
    ["initContainers", "containers"].iter().try_for_each(|list| {
        let mut containers = items(&pod["spec"][list]).enumerate();
        containers
            .try_for_each(|(index, each)| check(each, &format!("spec.{list}[{index}]"), &OF_POD))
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

impl Metadata {
    /// Refuses an annotation that is nearly one of berth's.
    pub fn check_spelling(&self) -> Checked {
        let known = [
            super::GPUS_ANNOTATION,
            super::TIME_LIMIT_ANNOTATION,
            super::SIDECARS_ANNOTATION,
            super::GANG_ANNOTATION,
            super::GANG_SIZE_ANNOTATION,
            super::gang::ROLE_ANNOTATION,
            super::gang::ROLE_SIZE_ANNOTATION,
            crate::REQUIRED_TOPOLOGY_ANNOTATION,
            crate::PREFERRED_TOPOLOGY_ANNOTATION,
        ];
        for key in self.annotations.keys() {
            if let Some(meant) = misspelling_of(key, &known) {
                let problem = format!("unknown key {key:?}; write `{meant}`");
                return Err(FieldError::new("metadata.annotations", problem));
            }
        }
        Ok(())
    }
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
        let is_shared = |name: &String| {
            ["cpu", "memory"].contains(&name.as_str()) || name.starts_with("hugepages-")
        };
        require(whole_pod.keys().all(is_shared), "spec.resources", || {
            "takes only cpu, memory and huge pages; ask for the rest in a container".into()
        })?;
        self.metadata.check_spelling()?;
        check_within(
            "spec.resources",
            &self.container_requests(),
            "the pod's own amount",
            &whole_pod,
        )?;
        self.check_placement()?;
        self.membership()?;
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
            require(exists, "volumeMounts", || {
                format!("there is no volume named {:?}; add it to the pod's volumes", mount.name)
            })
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
        for claim in &self.spec.resource_claims {
            let has_one =
                claim.resource_claim_name.is_some() != claim.resource_claim_template_name.is_some();
            require(has_one, "spec.resourceClaims", || {
                format!(
                    "{} needs one of resourceClaimName and resourceClaimTemplateName",
                    claim.name
                )
            })?;
        }
        self.spec.tolerations.iter().try_for_each(|toleration| {
            let exists = toleration.operator == Some(TolerationOperator::Exists);
            require(exists || !toleration.key.is_empty(), "spec.tolerations", || {
                "one without a key needs `operator: Exists`".into()
            })
        })
    }
}
