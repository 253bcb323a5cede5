//! Kubernetes' own kinds, for where no API server can be asked about them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuiltInKind {
    pub group: &'static str,
    pub kind: &'static str,
    pub is_namespaced: bool,
}

/// Each group with its namespaced kinds, and then the others.
const GROUPS: [(&str, &str, &str); 17] = [
    (
        "",
        "Binding ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate \
         ReplicationController ResourceQuota Secret Service ServiceAccount",
        "Namespace Node PersistentVolume",
    ),
    ("apiextensions.k8s.io", "", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "", "APIService"),
    ("apps", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("autoscaling", "HorizontalPodAutoscaler", ""),
    ("batch", "CronJob Job", ""),
    ("certificates.k8s.io", "", "CertificateSigningRequest"),
    ("coordination.k8s.io", "Lease", ""),
    ("discovery.k8s.io", "EndpointSlice", ""),
    ("flowcontrol.apiserver.k8s.io", "", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "Ingress NetworkPolicy", "IngressClass IPAddress ServiceCIDR"),
    ("node.k8s.io", "", "RuntimeClass"),
    ("policy", "PodDisruptionBudget", ""),
    ("rbac.authorization.k8s.io", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice"),
    ("scheduling.k8s.io", "", "PriorityClass"),
    (
        "storage.k8s.io",
        "CSIStorageCapacity",
        "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
    ),
];

impl BuiltInKind {
    pub fn all() -> impl Iterator<Item = Self> {
        GROUPS.into_iter().flat_map(|(group, namespaced, others)| {
            let each = move |kinds: &'static str, is_namespaced| {
                kinds.split_whitespace().map(move |kind| Self { group, kind, is_namespaced })
            };
            each(namespaced, true).chain(each(others, false))
        })
    }

    pub fn find(group: &str, kind: &str) -> Option<Self> {
        Self::all().find(|each| each.group == group && each.kind == kind)
    }

    pub fn plural(self) -> String {
        usual_plural(self.kind)
    }

    pub fn has_a_pod_template(self) -> bool {
        let kinds = "CronJob DaemonSet Deployment Job PodTemplate ReplicaSet ReplicationController StatefulSet";
        kinds.split(' ').any(|kind| kind == self.kind)
    }
}

/// The name of a kind's resource, by the rule that Kubernetes' own kinds follow.
pub fn usual_plural(kind: &str) -> String {
    let name = kind.to_lowercase();
    match name.strip_suffix('y') {
        _ if name == "endpoints" => name,
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if name.ends_with('s') => name + "es",
        _ => name + "s",
    }
}

/// The group and the version in an `apiVersion`.
pub fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
