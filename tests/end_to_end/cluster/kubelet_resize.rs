//! A running container on a real kubelet gets new limits, and does not restart.

use std::fs;
use std::path::{Path, PathBuf};

use super::hooked::*;
use super::node::*;
use super::resize::{following, profile};
use crate::support::rules::deployment;

const CGROUPS: &str = "/sys/fs/cgroup";

/// A kubelet resizes only pods that have cgroups of their own. Below this root it disturbs no others.
struct CgroupRoot {
    name: String,
    folders: Vec<PathBuf>,
}

impl CgroupRoot {
    fn new() -> Self {
        let name = format!("berth-test-{}", jiff::Timestamp::now().as_millisecond());
        let is_unified = Path::new(CGROUPS).join("cgroup.controllers").exists();
        let hierarchies = if is_unified {
            vec![PathBuf::from(CGROUPS)]
        } else {
            fs::read_dir(CGROUPS).unwrap().map(|each| each.unwrap().path()).collect()
        };
        let folders = Vec::from_iter(hierarchies.iter().map(|each| each.join(&name)));
        folders.iter().for_each(|each| fs::create_dir_all(each).unwrap());
        Self { name, folders }
    }
}

impl Drop for CgroupRoot {
    fn drop(&mut self) {
        fn remove(folder: &Path) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries
                .map(|each| each.path())
                .filter(|each| each.is_dir())
                .for_each(|each| remove(&each));
            fs::remove_dir(folder).ok();
        }
        self.folders.iter().for_each(|each| remove(each));
    }
}

#[test]
fn a_running_containers_limits_follow_the_advice_with_no_restart() {
    if !is_isolated() {
        return;
    }
    let Some(cluster) = Cluster::start_with("--set replicas=0", true) else { return };
    let root = CgroupRoot::new();
    let _node = start_node_on(
        &cluster,
        CONTAINERD_SOCKET,
        &format!("--cgroups-per-qos=true --cgroup-root=/{}", root.name),
    );
    let _berth = cluster.hooked("");
    cluster.enforce(&[following()]);
    // The container prints its own limits, under either version of cgroups.
    let limits = "cd /sys/fs/cgroup; echo $(busybox cat cpu.max memory.max cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us memory/memory.limit_in_bytes 2>/dev/null)";
    let amounts = json!({"cpu": "500m", "memory": "64Mi"});
    let container = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", format!("while true; do {limits}; sleep 1; done")], "resources": {"requests": amounts, "limits": amounts}});
    let spec = json!({"schedulerName": "berth", "hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [container]});
    cluster.apply(&[deployment("web").with("spec.template.spec", spec)]);
    cluster.shell("kubectl rollout status deployment/web --timeout=120s").ok();
    let status = || cluster.items(PODS)[0]["status"]["containerStatuses"][0].clone();
    let shows =
        |line: &str| cluster.shell("kubectl logs deployment/web --tail=1").stdout.trim() == line;
    eventually("the first limits", || shows("50000 100000 67108864"));
    let before = status();

    cluster.apply(&[profile("web", "200m", "128Mi")]);
    eventually("the new limits", || shows("20000 100000 134217728"));
    eventually("the kubelet's report", || {
        status()["resources"]["limits"] == json!({"cpu": "200m", "memory": "128Mi"})
    });
    assert_eq!(
        (&status()["containerID"], &status()["restartCount"]),
        (&before["containerID"], &json!(0))
    );
    assert_eq!(cluster.items(PODS)[0]["status"]["qosClass"], "Guaranteed");
    cluster.shell("kubectl delete deployments,pods --all --cascade=foreground").ok();
}
