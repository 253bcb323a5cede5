//! Policies for any kind and patches to any field, without a cluster.

use crate::support::rules::*;
use crate::support::*;

fn admit(objects: &[Value]) -> Value {
    offline("admit", objects, &[]).json()
}

fn nginx(name: &str) -> Value {
    pod(name).with("spec.containers.0.image", "nginx:1")
}

fn sidecar(container: Value) -> Value {
    policy("sidecar", "sidecar", json!({"sidecars": [{"container": container}]}))
}

#[test]
fn only_the_named_kinds_are_judged_and_a_refused_workload_makes_no_pods() {
    let labelled = rule("label", &["Deployment.apps"], "object.metadata.?labels.?team.hasValue()");
    let objects = [
        no_balancers(),
        labelled,
        node("n", 4, 0),
        service("plain"),
        balancer("front"),
        deployment("bare"),
        deployment("web").with("metadata.labels.team", "a"),
        nginx("lone"),
        config_map("other", json!({})),
    ];
    let preview = admit(&objects);
    assert_eq!(column(&preview["refused"], "name"), json!(["front", "bare"]));
    assert_eq!(column(&preview["items"], "metadata/name"), json!(["web", "lone"]));
    assert_eq!(column(&preview["skipped"], "name"), json!(["other"]));
    let report = offline("simulate", &objects, &[]).json();
    assert_eq!(column(&report["pods"], "name"), json!(["web-0", "lone"]));
    assert_has(&report["summary"]["warnings"], "Deployment/bare is not admitted");
}

#[test]
fn a_patch_keeps_unknown_fields_reaches_sidecars_and_is_recorded_once() {
    let policies = [mirror(), sidecar(json!({"name": "ship", "image": "nginx:1"}))];
    let first =
        admit(&[&policies[..], &[nginx("p").with("spec.fromTheFuture.x", 1)]].concat())["items"][0]
            .take();
    assert_eq!(
        [&first["spec"]["containers"][0]["image"], &first["spec"]["initContainers"][0]["image"]],
        [MIRRORED; 2]
    );
    assert_eq!(first["spec"]["fromTheFuture"]["x"], 1);
    assert_has(
        &first["metadata"]["annotations"]["berth.dev/admission"],
        &format!("set spec.containers[app].image to {MIRRORED} (was nginx:1)"),
    );
    assert_eq!(admit(&[&policies[..], std::slice::from_ref(&first)].concat())["items"][0], first);
}

#[test]
fn a_patched_workload_makes_its_pods_from_the_new_template() {
    let preview =
        admit(&[for_kinds(mirror(), &["Deployment.apps"]), deployment("web"), nginx("lone")]);
    assert_eq!(column(&preview["items"], "spec/containers/0/image"), json!([MIRRORED, "nginx:1"]));
    assert_has(
        &preview["objects"][0]["object"]["metadata"]["annotations"]["berth.dev/changed-by"],
        "mirror=sha256:",
    );
}

#[test]
fn a_patch_that_is_unsettled_invalid_or_aimed_at_a_fixed_field_fails_whole() {
    for (patch, problem) in [
        (
            "{'metadata': {'labels': {'n': object.metadata.?labels.?n.orValue('') + 'x'}}}",
            "not idempotent",
        ),
        ("{'metadata': {'namespace': 'elsewhere'}}", "changes metadata.namespace"),
        ("{'metadata': {'annotations': {'berth.dev/requester': 'boss'}}}", "which no policy may"),
        ("{'spec': {'nodeSelector': 7}}", "it leaves an invalid pod"),
    ] {
        assert_has(&admit(&[patching("p", patch), nginx("p")])["refused"][0]["reason"], problem);
        let ignored =
            admit(&[patching("p", patch).with("spec.failurePolicy", "Ignore"), nginx("p")]);
        assert_eq!(ignored["items"][0]["spec"], nginx("p")["spec"]);
    }
}

#[test]
fn a_teams_patch_gets_round_no_platform_policy_and_no_pool() {
    let on_tier = policy("guard", "guardrails", json!({}))
        .with("spec.match.podSelector.matchLabels.tier", "a");
    let on_condition = rule("strict", &["Pod"], "true")
        .with("spec.match.conditions", json!([{"expression": "!has(object.spec.hostname)"}]));
    let platform = [
        on_tier,
        on_condition,
        sidecar(json!({"name": "ship", "image": "real"})),
        tenant("default", json!({"nodeSelector": {"pool": "a"}})),
    ];
    let with = |patch: &str| {
        admit(
            &[
                &platform[..],
                &[
                    of_team(patching("own", patch), "default"),
                    nginx("p").with("metadata.labels.tier", "a"),
                ],
            ]
            .concat(),
        )
    };
    for (patch, problem) in [
        ("{'metadata': {'labels': {'tier': 'b'}}}", "whether policy guard applies"),
        ("{'spec': {'hostname': 'h'}}", "whether policy strict applies"),
        (
            "{'spec': {'initContainers': [{'name': 'ship', 'image': 'fake'}]}}",
            "forestalls policy sidecar",
        ),
        ("{'spec': {'nodeName': 'outside'}}", "cannot set nodeName"),
        (
            "{'spec': {'containers': [{'name': 'app', 'securityContext': {'privileged': true}}]}}",
            "policy guard refused it",
        ),
    ] {
        assert_has(&with(patch)["refused"][0]["reason"], problem);
    }
    let terms =
        "{'nodeSelectorTerms': [{'matchExpressions': [{'key': 'pool', 'operator': 'Exists'}]}]}";
    let widened = with(&format!(
        "{{'spec': {{'affinity': {{'nodeAffinity': {{'requiredDuringSchedulingIgnoredDuringExecution': {terms}}}}}}}}}"
    ));
    assert_has(
        &widened["items"][0]["spec"]["affinity"],
        r#"{"key":"pool","operator":"In","values":["a"]}"#,
    );
}

#[test]
fn a_team_matches_only_the_kinds_that_it_is_granted_in_its_own_namespace() {
    let own = of_team(rule("none", &["ConfigMap"], "false"), "a");
    assert_has(
        offline("admit", std::slice::from_ref(&own), &[]).error(),
        "does not list ConfigMap in policies.kinds",
    );
    let granted = tenant("a", json!({"policies": {"kinds": ["ConfigMap"]}}));
    let maps = ["a", "b"].map(|name| config_map(name, json!({})).with("metadata.namespace", name));
    assert_eq!(
        column(&admit(&[&[granted.clone(), own.clone()], &maps[..]].concat())["refused"], "name"),
        json!(["a"])
    );
    let deleting = own.with("spec.match.kinds.0.operations", json!(["DELETE"]));
    assert_has(
        offline("admit", &[granted, deleting], &[]).error(),
        "only the platform's policies may match DELETE",
    );
}

#[test]
fn a_spec_that_its_plugin_would_leave_without_effect_is_refused() {
    let guardrails = policy("p", "guardrails", json!({}));
    for (policy, problem) in [
        (
            for_kinds(guardrails.clone(), &["Service"]),
            "none of its plugin's hooks (validate) can act on that",
        ),
        (
            no_balancers().with("spec.match.podSelector.matchLabels.a", "b"),
            "use match.objectSelector",
        ),
        (guardrails.clone().with("spec.resize", "InPlace"), "needs the size hook"),
        (
            guardrails.with("spec.match.conditions", json!([{"expression": "objct.x"}])),
            "spec.match.conditions[0].expression",
        ),
    ] {
        assert_has(offline("admit", &[policy], &[]).error(), problem);
    }
}

#[test]
fn a_pod_validator_judges_the_templates_of_any_kind_as_they_will_be_after_injection() {
    let guard = for_kinds(
        policy("guard", "guardrails", json!({})),
        &["Deployment.apps", "Simulation.example.com"],
    );
    let custom = manifests::simulation("s")
        .with("spec.fleets.0.pod.spec.containers.0.securityContext.privileged", true);
    let preview = admit(&[guard.clone(), deployment("web"), custom]);
    assert_eq!(column(&preview["refused"], "name"), json!(["s"]));
    assert_has(&preview["refused"][0]["reason"], "spec.fleets[0].pod: ");
    let unsafe_sidecar =
        sidecar(json!({"name": "ship", "image": "x", "securityContext": {"privileged": true}}));
    assert_has(
        &admit(&[guard, unsafe_sidecar, deployment("web")])["refused"][0]["reason"],
        r#"spec.template: container \"ship\" is privileged"#,
    );
}

#[test]
fn warn_and_record_change_and_refuse_nothing() {
    let with = |action: &str| {
        let policies =
            [mirror(), no_balancers()].map(|each| each.with("spec.validationAction", action));
        admit(&[&policies[..], &[nginx("p"), balancer("front")]].concat())
    };
    let (warned, recorded) = (with("Warn"), with("Record"));
    for preview in [&warned, &recorded] {
        assert_eq!(
            (&preview["refused"], &preview["items"][0]["spec"]),
            (&json!([]), &nginx("p")["spec"])
        );
    }
    assert_has(
        &warned["warnings"],
        "policy mirror: would change it: set spec.containers[app].image",
    );
    assert_has(&warned["warnings"], "policy no-balancers: would refuse it");
    assert_eq!(recorded["warnings"], json!([]));
    assert_eq!(recorded["objects"][0]["steps"][0]["recorded"], "would refuse it: no-balancers");
}

#[test]
fn an_exception_covers_one_workload_with_its_pods_until_it_expires() {
    let guard = for_kinds(policy("guard", "guardrails", json!({})), &["Pod", "Deployment.apps"]);
    let refused_with = |expires: &str| {
        let objects = [
            guard.clone(),
            exception("e", "guard", "Deployment/old", expires),
            privileged(deployment("old")),
            privileged(deployment("new")),
        ];
        column(&admit(&objects)["refused"], "name")
    };
    assert_eq!(refused_with("2999-01-01T00:00:00Z"), json!(["new"]));
    assert_eq!(refused_with("2020-01-01T00:00:00Z"), json!(["old", "new"]));
}

#[test]
fn a_case_can_be_a_creation_an_update_or_a_deletion_by_any_user() {
    let rule = "request.userInfo.username == 'boss' || (object != null && (oldObject == null || object.spec.type == oldObject.spec.type))";
    let cases = json!({
        "settings": {"validate": [{"expression": rule, "message": "ask the boss"}], "mutate": [{"expression": "{'metadata': {'labels': {'seen': 'yes'}}}"}]},
        "cases": [
            {"name": "create", "object": service("s"), "expect": {"object": {"metadata": {"labels": {"seen": "yes"}}}}},
            {"name": "update", "object": balancer("s"), "oldObject": service("s"), "expect": {"refused": "ask the boss"}},
            {"name": "delete", "oldObject": service("s"), "expect": {"refused": "ask the boss"}},
            {"name": "boss", "oldObject": service("s"), "user": "boss", "expect": {"admitted": true}},
            {"name": "wrong", "object": service("s"), "expect": {"admitted": false}},
        ],
    });
    let shown = berth(&["plugin", "test", "cel", "-f", "-"], &cases.to_string()).stdout;
    assert_has(&shown, "FAILED  wrong: it is admitted");
    assert_has(&shown, "4 passed, 1 failed");
}

#[test]
fn an_audit_of_files_gives_each_policy_its_own_say() {
    let guard = policy("guard", "guardrails", json!({})).with("spec.validationAction", "Record");
    let bad = nginx("bad").with("spec.containers.0.securityContext.privileged", true);
    let objects = [
        guard,
        mirror(),
        bad.clone(),
        bad.with("metadata.namespace", "kube-system"),
        nginx("good").with("spec.containers.0.image", MIRRORED),
    ];
    let report = offline("audit", &objects, &[]).json();
    assert_eq!(column(&report["findings"], "outcome"), json!(["refused", "changed"]));
    assert_eq!(
        [&report["policies"]["guard"]["passed"], &report["policies"]["mirror"]["passed"]],
        [1, 1]
    );
    assert_eq!(offline("audit", &objects, &["--fail-on-findings"]).code, Some(1));
    let of_workload =
        offline("audit", &[objects[0].clone(), no_balancers(), privileged(deployment("web"))], &[]);
    assert_eq!(column(&of_workload.json()["findings"], "name"), json!(["web"]));
    assert_has(of_workload.stderr, "the policy no-balancers matches no object");
}

#[test]
fn a_local_daemon_patches_honours_exceptions_and_ends_a_promotion_with_its_policy() {
    let daemon = Daemon::start(&[]);
    let labelling = |value: &str| json!({"set": {"metadata": {"labels": {"by": value}}}});
    let policy = policy("label", "fields", labelling("old"))
        .with("spec.candidate.settings", labelling("new"));
    daemon
        .apply(&[policy.clone(), exception("e", "label", "Pod/spared", "2999-01-01T00:00:00Z")])
        .ok();
    let label_of = |name: &str| {
        daemon.apply(&[pod(name)]).ok();
        daemon.get(berth_objects::Kind::Pod, name)["metadata"]["labels"]["by"].take()
    };
    daemon.berth("rollout promote label").ok();
    assert_eq!([label_of("promoted"), label_of("spared")], [json!("new"), Value::Null]);
    assert_has(daemon.berth("doctor").stdout, "differs from its manifest");
    daemon.berth("delete clusterpolicy label").ok();
    daemon.apply(&[policy]).ok();
    assert_eq!(label_of("anew"), "old");
}

#[test]
fn the_platform_patches_again_after_a_teams_policy_that_it_brought_in() {
    let once_mirrored =
        json!([{"expression": "object.spec.containers[0].image.startsWith('mirror')"}]);
    let late = of_team(sidecar(json!({"name": "late", "image": "nginx:1"})), "default")
        .with("spec.match.conditions", once_mirrored);
    assert_eq!(
        admit(&[mirror(), late, nginx("p")])["items"][0]["spec"]["initContainers"][0]["image"],
        MIRRORED
    );
}

#[test]
fn a_teams_patch_to_a_template_is_held_to_the_rules_for_pods() {
    let own = for_kinds(
        patching("own", "{'spec': {'template': {'spec': {'nodeName': 'outside'}}}}"),
        &["Deployment.apps"],
    );
    let preview = admit(&[of_team(own, "default"), deployment("web")]);
    assert_has(
        &preview["refused"][0]["reason"],
        "spec.template: a team's policy cannot set nodeName",
    );
}

#[test]
fn a_service_cannot_borrow_the_exception_of_another() {
    let owner = json!([{"apiVersion": "v1", "kind": "Service", "name": "gateway", "uid": "1"}]);
    let granted = exception("e", "no-balancers", "Service/gateway", "2999-01-01T00:00:00Z");
    let preview = admit(&[
        no_balancers(),
        granted,
        balancer("gateway"),
        balancer("other").with("metadata.ownerReferences", owner),
    ]);
    assert_eq!(column(&preview["refused"], "name"), json!(["other"]));
}

#[test]
fn a_pods_field_that_is_aimed_at_a_workload_is_not_silently_lost() {
    let aimless =
        policy("class", "fields", json!({"default": {"spec": {"priorityClassName": "batch"}}}));
    let preview = admit(&[for_kinds(aimless, &["Deployment.apps"]), deployment("web")]);
    assert_has(&preview["refused"][0]["reason"], "add `target: Pod`");
}
