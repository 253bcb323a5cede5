//! Pushed plugins that no policy names are deleted.

use super::hooked::*;

const STORED: &str = "/api/v1/namespaces/berth-system/configmaps?labelSelector=berth.dev/plugin";

#[test]
fn an_unused_plugin_goes_whole_and_one_that_is_named_or_was_promised_stays() {
    let Some(cluster) = Cluster::start() else { return };
    let [earlier, serving, kept, unused] =
        [b'a', b'b', b'c', b'd'].map(|letter| edition("rota", letter));
    let [earlier, serving, kept] = [earlier, serving, kept].map(|own| cluster.push(own));
    // As 0.1.0 stored it.
    cluster
        .shell(&format!("kubectl label configmap -n berth-system plugin-{kept} berth.dev/collect-"))
        .ok();
    let unused = cluster.push([unused, vec![0; 2 << 20]].concat());
    let parts_of = |hash: &String| {
        let all = cluster.items(STORED);
        Vec::from_iter(
            all.into_iter()
                .map(|mut own| own["metadata"].take())
                .filter(|own| own["name"].to_string().contains(hash)),
        )
    };
    assert_eq!(parts_of(&unused).len(), 3);

    let first = cluster.berth("");
    for hash in [&earlier, &serving] {
        cluster.enforce(&[policy("own", hash, json!({}))]);
        eventually("the plugin", || {
            cluster.get("/apis/berth.dev/v1/clusterpolicies/own")["status"]["activeSha256"]
                == **hash
        });
    }
    first.stop();
    let _second = cluster.berth("--plugin-max-age=1s");
    eventually("the unused plugin to go", || parts_of(&unused).is_empty());
    for hash in [&earlier, &serving, &kept] {
        assert_eq!(column(&json!(parts_of(hash)), "annotations"), json!([null]), "{hash}");
    }

    cluster.shell("kubectl delete clusterpolicy own").ok();
    eventually("the policy's plugins to go", || {
        parts_of(&earlier).is_empty() && parts_of(&serving).is_empty()
    });
    assert_eq!(parts_of(&kept).len(), 1);
}
