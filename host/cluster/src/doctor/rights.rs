//! The rights that the daemon needs. A test keeps them equal to those that the chart grants.

use berth_policy_kinds::health::Finding;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::ResourceAttributes;

use super::Installation;
use crate::api::{Api, ApiError, action};

const REVIEWS_AT_ONCE: usize = 8;

/// Verbs, an API group, and resources. `@` marks those in berth's namespace, and `=` gives the one
/// object's name, in which `*` stands for the scheduler's.
type Rules = &'static [(&'static str, &'static str, &'static str)];

const TO_OBSERVE: Rules = &[
    ("list watch", "", "namespaces nodes persistentvolumeclaims persistentvolumes pods"),
    (
        "list watch",
        "storage.k8s.io",
        "csidrivers csinodes csistoragecapacities storageclasses volumeattachments",
    ),
    (
        "list watch",
        "resource.k8s.io",
        "deviceclasses devicetaintrules resourceclaims resourceslices",
    ),
    ("list watch", "apps", "daemonsets"),
    ("list watch", "berth.dev", "clusterpolicies overrides policies tenants"),
    ("get", "", "configmaps"),
];

const TO_SCHEDULE: Rules = &[
    ("get", "", "namespaces pods persistentvolumeclaims persistentvolumes"),
    ("list watch", "", "limitranges resourcequotas"),
    ("create", "", "pods/binding pods/eviction @configmaps @pods"),
    ("get", "", "@podtemplates"),
    ("list watch create update delete", "berth.dev", "usageledgers"),
    ("list", "berth.dev", "accelerators"),
    ("get", "apps", "replicasets"),
    ("list watch", "node.k8s.io", "runtimeclasses"),
    ("create", "resource.k8s.io", "@resourceclaimtemplates"),
    ("patch", "", "nodes pods/status persistentvolumeclaims persistentvolumes"),
    ("delete", "", "pods"),
    ("list watch", "resource.k8s.io", "resourceclaimtemplates"),
    ("get create patch delete", "resource.k8s.io", "resourceclaims"),
    ("patch", "resource.k8s.io", "resourceclaims/binding resourceclaims/status"),
    ("list watch create patch delete", "berth.dev", "usageprofiles"),
    ("get delete", "berth.dev", "overrides"),
    ("list watch", "berth.dev", "policyexceptions reservations"),
    ("patch", "", "pods/resize"),
    ("list", "autoscaling", "horizontalpodautoscalers"),
    ("list", "autoscaling.k8s.io", "verticalpodautoscalers"),
    ("list", "", "services"),
    ("list", "apps", "replicasets"),
    ("list", "networking.k8s.io", "ingresses"),
    ("list create patch delete", "wgpolicyk8s.io", "clusterpolicyreports policyreports"),
    (
        "patch",
        "berth.dev",
        "clusterpolicies/status policies/status reservations/status tenants/status",
    ),
    ("list patch delete", "", "@configmaps"),
    ("list watch", "policy", "poddisruptionbudgets"),
    ("list watch patch", "scheduling.x-k8s.io", "podgroups podgroups/status"),
    ("list watch patch", "scheduling.volcano.sh", "podgroups podgroups/status"),
    ("get", "kubeflow.org", "jaxjobs paddlejobs xgboostjobs"),
    ("list watch", "scheduling.k8s.io", "podgroups priorityclasses workloads"),
    ("list watch", "scheduling.run.ai", "podgroups"),
    ("list watch", "scheduler.grove.io", "podgangs"),
    ("list watch", "topology.volcano.sh", "hypernodes"),
    ("list create delete", "autoscaling.x-k8s.io", "provisioningrequests"),
    ("create delete", "", "podtemplates"),
    ("get list watch", "apps", "deployments statefulsets"),
    ("get list watch", "batch", "cronjobs jobs"),
    ("get list watch", "batch.volcano.sh", "jobs"),
    ("get list watch", "jobset.x-k8s.io", "jobsets"),
    ("get list watch", "kubeflow.org", "mpijobs pytorchjobs tfjobs"),
    ("get list watch", "leaderworkerset.x-k8s.io", "leaderworkersets"),
    ("get list watch", "ray.io", "rayclusters rayjobs"),
    ("get list watch", "sparkoperator.k8s.io", "sparkapplications"),
    ("get list watch", "trainer.kubeflow.org", "trainjobs"),
    ("create", "events.k8s.io", "events"),
    ("create", "authentication.k8s.io", "tokenreviews"),
    ("create", "authorization.k8s.io", "subjectaccessreviews"),
    ("create", "coordination.k8s.io", "@leases"),
    ("get update patch", "coordination.k8s.io", "@leases=*"),
];

const FOR_TASKS: Rules = &[
    ("get list watch create patch delete", "berth.dev", "tasks"),
    ("list", "berth.dev", "teamalgorithms teamdatasets"),
    (
        "list watch",
        "berth.dev",
        "accelerators algorithms datasets images memberclusters privacybudgets",
    ),
    ("get list create patch", "berth.dev", "creditledgers privacyledgers"),
    ("get list watch delete", "berth.dev", "logrequests"),
    (
        "patch",
        "berth.dev",
        "accelerators/status logrequests/status memberclusters/status privacybudgets/status tasks/status",
    ),
    ("update", "berth.dev", "tasks/finalizers"),
    ("get", "berth.dev", "managertemplates"),
    ("get list create patch delete", "berth.dev", "taskrecords"),
    ("create patch", "", "pods"),
    ("create delete", "", "configmaps services"),
    ("get", "", "services @secrets"),
    ("create delete", "apps", "statefulsets"),
];

const TO_KEEP_LOGS: Rules = &[("get", "", "pods/log")];

const FOR_WEBHOOKS: Rules = &[
    (
        "get patch",
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations=* validatingwebhookconfigurations=*",
    ),
    ("get update", "", "@secrets=*-webhook @secrets=*-requesters"),
];

/// Each in words, and as the attributes of an access review.
fn needed(own: &Installation) -> Vec<(String, ResourceAttributes)> {
    let parts = [
        (TO_OBSERVE, true),
        (TO_SCHEDULE, !own.observes),
        (FOR_TASKS, own.has_tasks),
        (TO_KEEP_LOGS, own.keeps_logs),
        (FOR_WEBHOOKS, own.has_webhook),
    ];
    let mut all = Vec::new();
    for (verbs, group, resources) in
        parts.into_iter().filter(|(_, is_used)| *is_used).flat_map(|(rules, _)| rules)
    {
        for written in resources.split(' ') {
            let (namespace, rest) =
                written.strip_prefix('@').map_or(("", written), |rest| (&own.namespace, rest));
            let (whole, name) = rest.split_once('=').unwrap_or((rest, ""));
            let (resource, subresource) = whole.split_once('/').unwrap_or((whole, ""));
            all.extend(verbs.split(' ').map(|verb| {
                let attributes = ResourceAttributes {
                    subresource: Some(subresource.into()),
                    name: Some(name.replace('*', &own.scheduler_name)),
                    ..action(verb, group, resource, namespace)
                };
                (format!("{verb} {whole}.{group}").trim_end_matches('.').to_owned(), attributes)
            }));
        }
    }
    all
}

pub(super) async fn check(api: &Api, own: &Installation) -> Result<Vec<Finding>, ApiError> {
    let account = own
        .service_account
        .as_ref()
        .map(|name| format!("system:serviceaccount:{}:{name}", own.namespace));
    let groups = [
        "system:authenticated",
        "system:serviceaccounts",
        &format!("system:serviceaccounts:{}", own.namespace),
    ];
    let subject = account.as_ref().map(|user| UserInfo {
        username: Some(user.clone()),
        groups: Some(groups.map(String::from).into()),
        ..UserInfo::default()
    });
    let reviews = stream::iter(needed(own)).map(async |(words, attributes)| {
        Ok::<_, ApiError>((!api.may(subject.as_ref(), &attributes).await?).then_some(words))
    });
    let lacking: Vec<_> = reviews.buffered(REVIEWS_AT_ONCE).try_collect().await?;
    let (who, mend) = match account {
        Some(account) => (account, "upgrade the chart to this version, which grants them"),
        None => (
            "with no Deployment of berth's to see, your own account".into(),
            "give them to the account that runs `berth serve`",
        ),
    };
    let details = Vec::from_iter(lacking.into_iter().flatten());
    Ok(vec![if details.is_empty() {
        Finding::ok("rbac", format!("{who} has the rights that berth needs"))
    } else {
        Finding { details, ..Finding::problem("rbac", format!("{who} lacks rights"), mend) }
    }])
}
