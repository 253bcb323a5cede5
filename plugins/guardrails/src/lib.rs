//! Refuses images from unknown registries, pods without required labels, privileged pods, and pods
//! that break a Pod Security Standard.

mod image;
mod pod_security;

use berth_sdk::{Plugin, Review, Validate, Verdict};
use serde::Deserialize;
use serde_json::Value;

use crate::pod_security::Level;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Guardrails {
    /// Registries, or paths in them. Any registry is allowed when this is left out.
    allowed_registries: Option<Vec<String>>,
    required_labels: Vec<String>,
    allow_privileged: bool,
    pod_security: Option<Level>,
}

impl Plugin for Guardrails {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        if settings.allow_privileged && settings.pod_security.is_some() {
            return Err("allowPrivileged: each level of podSecurity refuses privileged pods, so \
                        remove one of the two settings"
                .into());
        }
        let mut registries = settings.allowed_registries.iter().flatten();
        match registries.find(|r| r.is_empty() || r.contains("://") || r.contains('*')) {
            Some(bad) => {
                Err(format!("allowedRegistries: write {bad:?} like registry.example/team"))
            }
            None => Ok(settings),
        }
    }
}

impl Guardrails {
    fn allows(&self, image: &str) -> bool {
        let Some(entries) = &self.allowed_registries else { return true };
        entries.iter().any(|entry| image::is_covered(image, entry))
    }
}

fn is_privileged(holder: &Value) -> bool {
    let security = &holder["securityContext"];
    security["privileged"] == true || security["windowsOptions"]["hostProcess"] == true
}

impl Validate for Guardrails {
    fn validate(&self, review: &Review) -> Verdict {
        let pod = review.pod();
        let spec = &pod["spec"];
        let lists = ["initContainers", "containers", "ephemeralContainers"];
        // Both levels have this check, and one fault should not be named twice.
        let checks_privilege = !self.allow_privileged && self.pod_security.is_none();
        let mut faults = Vec::new();
        for container in lists.iter().filter_map(|list| spec[list].as_array()).flatten() {
            let (name, image) = (&container["name"], &container["image"]);
            if !self.allows(image.as_str().unwrap_or_default()) {
                faults.push(format!(
                    "container {name}: image {image} is not from an allowed registry"
                ));
            }
            if checks_privilege && (is_privileged(container) || is_privileged(spec)) {
                faults.push(format!("container {name} is privileged"));
            }
        }
        for volume in spec["volumes"].as_array().into_iter().flatten() {
            let (name, image) = (&volume["name"], &volume["image"]["reference"]);
            if image.as_str().is_some_and(|image| !self.allows(image)) {
                faults
                    .push(format!("volume {name}: image {image} is not from an allowed registry"));
            }
        }
        let missing = self.required_labels.iter().filter(|key| review.label(key).is_none());
        faults.extend(missing.map(|key| format!("the label {key:?} is required")));
        if let Some(level) = self.pod_security {
            faults.extend(pod_security::faults(&pod, level));
        }
        if faults.is_empty() { Verdict::Allow } else { Verdict::Refuse(faults.join("; ")) }
    }
}

berth_sdk::export!(Guardrails: Validate);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_registry_matches_only_at_a_boundary() {
        let settings = r#"{"allowedRegistries": ["corp.example/", "docker.io/library/nginx"]}"#;
        let plugin = Guardrails::from_json(settings).unwrap();
        for image in ["corp.example/a/b:1", "nginx", "nginx:1.27", "library/nginx@sha256:00"] {
            assert!(plugin.allows(image), "{image}");
        }
        for image in
            ["corp.example.evil.example/a", "corp.example:5000/a", "corp.example", "nginx2"]
        {
            assert!(!plugin.allows(image), "{image}");
        }
    }

    #[test]
    fn every_place_that_names_an_image_is_checked() {
        let plugin = Guardrails::from_json(r#"{"allowedRegistries": ["corp.example"]}"#).unwrap();
        let verdicts = |image: &str| {
            let containers = json!([{"name": "c", "image": image}]);
            // The image of an RBD volume is a disk, and comes from no registry.
            let volumes = json!([
                {"name": "weights", "image": {"reference": image}},
                {"name": "disk", "rbd": {"image": "disk"}},
            ]);
            [
                json!({"containers": containers}),
                json!({"initContainers": containers}),
                json!({"ephemeralContainers": containers}),
                json!({"volumes": volumes}),
            ]
            .map(|spec| plugin.validate(&Review::of(&json!({"spec": spec}))))
        };
        assert!(verdicts("corp.example/a").iter().all(|verdict| *verdict == Verdict::Allow));

        let refusal = |place: &str| {
            Verdict::Refuse(format!(r#"{place}: image "a" is not from an allowed registry"#))
        };
        let container = r#"container "c""#;
        assert_eq!(
            verdicts("a"),
            [container, container, container, r#"volume "weights""#].map(refusal)
        );
    }

    #[test]
    fn a_refusal_lists_every_fault() {
        let pod = json!({"spec": {
            "initContainers": [{"name": "setup", "securityContext": {"privileged": true}}],
            "containers": [{"name": "app"}],
        }});
        let plugin = Guardrails::from_json(r#"{"requiredLabels": ["team"]}"#).unwrap();
        let reason = r#"container "setup" is privileged; the label "team" is required"#;
        assert_eq!(plugin.validate(&Review::of(&pod)), Verdict::Refuse(reason.into()));
    }

    #[test]
    fn a_level_adds_to_the_other_settings_and_names_privilege_once() {
        let pod = json!({"spec": {
            "containers": [{"name": "app", "securityContext": {"privileged": true}}],
        }});
        let settings = r#"{"requiredLabels": ["team"], "podSecurity": "baseline"}"#;
        let plugin = Guardrails::from_json(settings).unwrap();
        let faults = [
            r#"the label "team" is required"#,
            r#"container "app": set securityContext.privileged to false"#,
        ];
        assert_eq!(plugin.validate(&Review::of(&pod)), Verdict::Refuse(faults.join("; ")));
    }

    #[test]
    fn a_level_must_be_known_and_cannot_allow_privilege() {
        let error = |settings: &str| Guardrails::from_json(settings).err().unwrap();
        assert_eq!(
            error(r#"{"podSecurity": "strict"}"#),
            "podSecurity: unknown variant `strict`, expected `baseline` or `restricted`"
        );
        let both = error(r#"{"podSecurity": "baseline", "allowPrivileged": true}"#);
        assert!(both.ends_with("so remove one of the two settings"), "{both}");
    }
}
