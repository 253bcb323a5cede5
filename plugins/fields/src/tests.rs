use super::*;

/// The object after the plugin's patch. `old` is null for a creation.
pub fn mutated(plugin: &Fields, object: &Value, old: &Value) -> Value {
    let mut review = ObjectReview::of(object);
    if !old.is_null() {
        review.operation = ObjectOperation::Update;
        review.old_object_json = old.to_string();
    }
    let mut result = object.clone();
    match plugin.mutate(&review).unwrap() {
        Some(Patch::Merge(patch)) => {
            json_patch::merge(&mut result, &serde_json::from_str(&patch).unwrap());
        }
        other => assert_eq!(other, None),
    }
    result
}

fn plugin(settings: Value) -> Fields {
    Fields::from_json(&settings.to_string()).unwrap()
}

fn pod(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
}

fn job(spec: Value) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": spec}}})
}

/// A new pod's spec, after `piece` is applied to it as `default` or as `set`.
fn spec_after(mode: &str, piece: Value, spec: Value) -> Value {
    mutated(&plugin(json!({mode: {"spec": piece}})), &pod(spec), &Value::Null)["spec"].take()
}

#[test]
fn a_default_fills_in_and_a_set_value_overrides() {
    let classes = json!({"priorityClassName": "batch", "runtimeClassName": "gvisor"});
    let own = json!({"priorityClassName": "high"});
    assert_eq!(
        spec_after("default", classes.clone(), own.clone()),
        json!({"priorityClassName": "high", "runtimeClassName": "gvisor"})
    );
    assert_eq!(spec_after("set", classes.clone(), own), classes);
    assert_eq!(spec_after("default", classes.clone(), json!({"priorityClassName": ""})), classes);
}

#[test]
fn pull_secrets_join_those_that_the_pod_has() {
    let piece = json!({"imagePullSecrets": [{"name": "corp"}, {"name": "hub"}]});
    for mode in ["default", "set"] {
        let own = json!({"imagePullSecrets": [{"name": "own"}, {"name": "hub"}]});
        assert_eq!(
            spec_after(mode, piece.clone(), own)["imagePullSecrets"],
            json!([{"name": "own"}, {"name": "hub"}, {"name": "corp"}])
        );
    }
}

#[test]
fn shared_memory_is_mounted_in_each_container_that_lacks_it() {
    let volume = json!({"name": "dev-shm", "emptyDir": {"medium": "Memory"}});
    let mount = json!({"name": "dev-shm", "mountPath": "/dev/shm"});
    let piece = json!({
        "volumes": [volume],
        "containers": [{"volumeMounts": [mount]}],
        "initContainers": [{"name": "*", "volumeMounts": [mount]}],
    });
    let has_own = json!({"name": "b", "volumeMounts": [{"name": "own", "mountPath": "/dev/shm/"}]});
    assert_eq!(
        spec_after("default", piece, json!({"containers": [{"name": "a"}, has_own]})),
        json!({"volumes": [volume], "containers": [{"name": "a", "volumeMounts": [mount]}, has_own]})
    );
}

#[test]
fn a_volume_or_a_variable_never_gets_two_sources() {
    let spec = |volume: Value, variable: Value| json!({"volumes": [volume], "containers": [{"name": "a", "env": [variable]}]});
    let piece = spec(json!({"name": "v", "emptyDir": {}}), json!({"name": "A", "value": "1"}));
    let own = spec(json!({"name": "v", "secret": {}}), json!({"name": "A", "valueFrom": {}}));
    assert_eq!(spec_after("default", piece.clone(), own.clone()), own);
    assert_eq!(spec_after("set", piece.clone(), own), piece);
}

#[test]
fn a_named_container_wins_over_every_container_and_is_never_added() {
    let piece = json!({"containers": [
        {"name": "a", "workingDir": "/a"},
        {"workingDir": "/all"},
        {"name": "c", "workingDir": "/c"},
        {"name": "absent", "workingDir": "/absent"},
    ]});
    for mode in ["default", "set"] {
        let own = json!({"containers": [{"name": "a"}, {"name": "b"}, {"name": "c"}]});
        assert_eq!(
            spec_after(mode, piece.clone(), own)["containers"],
            json!([
                {"name": "a", "workingDir": "/a"},
                {"name": "b", "workingDir": "/all"},
                {"name": "c", "workingDir": "/c"},
            ])
        );
    }
}

#[test]
fn tolerations_spread_constraints_and_ports_have_their_own_keys() {
    let zone = json!({"topologyKey": "zone", "maxSkew": 5});
    let host = json!({"topologyKey": "host", "maxSkew": 1, "labelSelector": {}});
    let pool_a = json!({"key": "pool", "operator": "Equal", "value": "a"});
    let pool_b = json!({"key": "pool", "value": "b"});
    let piece = json!({
        "tolerations": [{"key": "pool", "value": "a", "tolerationSeconds": 1}, pool_b],
        "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1, "minDomains": 2}, host],
        "ports": [{"port": 53, "name": "tcp"}, {"port": 53, "protocol": "UDP"}],
    });
    let own = json!({
        "tolerations": [pool_a],
        "topologySpreadConstraints": [zone],
        "ports": [{"port": 53, "protocol": "TCP"}],
    });
    let expected = json!({
        "tolerations": [pool_a, pool_b],
        "topologySpreadConstraints": [zone, host],
        "ports": [{"port": 53, "protocol": "TCP", "name": "tcp"}, {"port": 53, "protocol": "UDP"}],
    });
    assert_eq!(spec_after("default", piece, own), expected);
}

#[test]
fn a_list_without_a_key_is_one_value() {
    let piece = json!({"containers": [{"args": ["new"]}]});
    let own = json!({"containers": [{"args": ["own"]}]});
    assert_eq!(spec_after("default", piece.clone(), own.clone()), own);
    assert_eq!(spec_after("set", piece.clone(), own), piece);
}

#[test]
fn a_removal_takes_a_field_or_an_item_and_creates_nothing() {
    let piece = json!({
        "hostPID": null,
        "hostIPC": {"$patch": "delete"},
        "nodeSelector": {"pool": null},
        "imagePullSecrets": [{"name": "old", "$patch": "delete"}],
        "volumes": [{"name": "old", "$patch": "delete"}],
    });
    let secrets = json!([{"name": "old"}, {"name": "kept"}]);
    let own = json!({"hostPID": true, "hostIPC": true, "imagePullSecrets": secrets});
    assert_eq!(spec_after("set", piece, own), json!({"imagePullSecrets": [{"name": "kept"}]}));
}

#[test]
fn the_pod_target_reaches_pods_templates_and_bare_specs() {
    let labels = json!({"labels": {"team": "a"}});
    let piece = json!({"metadata": labels, "spec": {"priorityClassName": "batch"}});
    let plugin = plugin(json!({"target": "Pod", "default": piece}));
    let own = json!({"containers": [{"name": "a"}]});
    let filled = json!({"containers": [{"name": "a"}], "priorityClassName": "batch"});

    let admitted = mutated(&plugin, &pod(own.clone()), &Value::Null);
    assert_eq!(admitted["spec"], filled);
    assert_eq!(admitted["metadata"]["labels"]["team"], "a");

    let custom = json!({"spec": {"roles": [{"template": {"spec": own}}], "podSpec": own}});
    let template = json!({"metadata": labels, "spec": filled});
    assert_eq!(
        mutated(&plugin, &custom, &Value::Null),
        json!({"spec": {"roles": [{"template": template}], "podSpec": filled}})
    );
    let service = json!({"kind": "Service", "spec": {"type": "ClusterIP"}});
    assert_eq!(plugin.mutate(&ObjectReview::of(&service)), Ok(None));
}

#[test]
fn an_update_changes_a_pods_labels_but_not_its_spec_or_a_jobs_template() {
    let apparmor = "container.apparmor.security.beta.kubernetes.io/a";
    let plugin = plugin(json!({"target": "Pod", "set": {
        "metadata": {"labels": {"team": "a"}, "annotations": {apparmor: "runtime/default"}},
        "spec": {"priorityClassName": "batch", "containers": [{"workingDir": "/"}]},
    }}));
    let spec = json!({"containers": [{"name": "a"}]});

    let old_pod = pod(spec.clone());
    let updated = mutated(&plugin, &old_pod, &old_pod);
    assert_eq!(updated["spec"], spec);
    assert_eq!(updated["metadata"]["labels"]["team"], "a");
    assert_eq!(updated["metadata"]["annotations"][apparmor], Value::Null);

    let old_job = job(spec.clone());
    assert_eq!(mutated(&plugin, &old_job, &old_job), old_job);

    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": {"spec": spec}}});
    let updated = mutated(&plugin, &deployment, &deployment);
    assert_eq!(updated["spec"]["template"]["spec"]["priorityClassName"], "batch");
}

#[test]
fn a_manifest_that_is_applied_again_gets_what_it_got_at_first() {
    let plugin = plugin(json!({"target": "Pod", "set": {"spec": {
        "priorityClassName": "batch",
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    }}}));
    let spec = json!({"containers": [{"name": "a"}], "priorityClassName": "high"});
    for manifest in [pod(spec.clone()), job(spec)] {
        let stored = mutated(&plugin, &manifest, &Value::Null);
        assert_ne!(stored, manifest);
        assert_eq!(mutated(&plugin, &manifest, &stored), stored);
    }
}

#[test]
fn a_gate_or_a_finalizer_that_is_taken_away_stays_away() {
    let plugin = plugin(json!({"default": {
        "metadata": {"finalizers": ["corp.example/audit"]},
        "spec": {"schedulingGates": [{"name": "corp.example/quota"}]},
    }}));
    let released = pod(json!({"containers": [{"name": "a"}]}));
    let stored = mutated(&plugin, &released, &Value::Null);
    assert_ne!(stored, released);
    assert_eq!(mutated(&plugin, &released, &stored), released);
    assert_eq!(mutated(&plugin, &Value::Null, &stored), Value::Null);
}

#[test]
fn bad_settings_name_the_field_and_what_to_do() {
    let set_spec = |spec: Value| json!({"set": {"spec": spec}});
    for (settings, start) in [
        (json!({}), "write `default` or `set`"),
        (json!({"target": "Template"}), "target: unknown variant `Template`"),
        (json!({"set": {"kind": "Pod"}}), "set.kind: a policy cannot change this"),
        (json!({"set": {"metadata": {"name": "a"}}}), "set.metadata.name: a policy cannot"),
        (json!({"set": {"spec": null}}), "set.spec: name the fields inside it"),
        (json!({"set": {"$patch": "delete"}}), "set.$patch: this cannot be removed"),
        (json!({"default": {"tolerations": []}}), "default.tolerations: put this under `spec`"),
        (json!({"target": "Pod", "set": {"data": {}}}), "set.data: put this under a pod's"),
        (
            json!({"target": "Pod", "set": {"spec": {"containers": null}}}),
            "set.spec.containers: write a list",
        ),
        (json!({"default": {"spec": {"a": null}}}), "default.spec.a: a default needs a value"),
        (
            json!({"set": {"metadata": {"labels": {"a": 1}}}}),
            "set.metadata.labels.a: expected text",
        ),
        (set_spec(json!({"a": {"$patch": "replace"}})), "set.spec.a: the only directive"),
        (set_spec(json!({})), "set.spec: this is empty; `kubectl apply` drops nulls"),
        (set_spec(json!({"volumes": []})), "set.spec.volumes: this list is merged"),
        (
            set_spec(json!({"imagePullSecrets": ["corp"]})),
            "set.spec.imagePullSecrets[0]: write each item with its name",
        ),
        (set_spec(json!({"volumes": [{"name": "*"}]})), "set.spec.volumes[0]: only containers"),
        (
            set_spec(json!({"volumes": [{"name": "a"}, {"name": "a"}]})),
            r#"set.spec.volumes[1]: an earlier item is also for "a""#,
        ),
        (
            set_spec(json!({"volumes": [{"name": "a", "nfs": null}]})),
            "set.spec.volumes[0]: this is written whole",
        ),
        (set_spec(json!({"containers": ["a"]})), "set.spec.containers[0]: write a container's"),
        (
            set_spec(json!({"containers": [{"env": [{"name": "A", "value": true}]}]})),
            "set.spec.containers[0].env[0].value: expected text, found true",
        ),
    ] {
        let error = Fields::from_json(&settings.to_string()).err().unwrap();
        assert!(error.starts_with(start), "{error}");
    }
}
