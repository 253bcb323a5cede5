//! A real kubelet, in network, mount and PID namespaces of its own.

use std::process::Command;

use super::harness::*;

pub const IMAGE: &str = "berth.test/all:1";
/// Of the test's own network namespace. A kubelet takes no loopback address.
pub const ADDRESS: &str = "192.0.2.1";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// Whether this is the run inside namespaces of its own, which the run outside starts.
pub fn is_isolated() -> bool {
    let programs = [
        "kubelet",
        "kube-controller-manager",
        "containerd",
        "ctr",
        "runc",
        "busybox",
        "ip",
        "unshare",
        "prometheus",
        "coredns",
    ];
    if std::process::id() == 1 {
        let mut prepare = Command::new(repository().join("tests/prepare-node.sh"));
        run(prepare.arg(std::env::temp_dir()).args([BERTH, ADDRESS]), "").ok();
        return true;
    } else if !rustix::process::geteuid().is_root() {
        skip("a kubelet needs root");
    } else if has_programs(&programs) {
        // Two kubelets would share the machine's cgroups.
        static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let (folder, mut again) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
        again
            .args("--pid --net --mount --mount-proc --fork --kill-child".split(' '))
            .env("TMPDIR", folder.path());
        assert_has(
            run(again.arg(std::env::current_exe().unwrap()).args(["--exact", &test_name()]), "")
                .ok(),
            "1 passed",
        );
    }
    false
}

pub fn start_node(cluster: &Cluster) -> [Process; 3] {
    start_node_on(cluster, CONTAINERD_SOCKET, "--node-labels=berth.dev/managed-gpus=2")
}

/// The kubelet reaches containerd through this socket.
pub fn start_node_on(cluster: &Cluster, socket: &str, kubelet_flags: &str) -> [Process; 3] {
    let (folder, gates) = (cluster.folder.path().display(), cluster.gates);
    cluster.write(
        "containerd.toml",
        format!(
            "version = 2\nroot = '{folder}/containerd'\n\
             plugins.'io.containerd.internal.v1.opt'.path = '{folder}/opt'\n\
             plugins.'io.containerd.grpc.v1.cri' = {{sandbox_image = '{IMAGE}', restrict_oom_score_adj = true, disable_apparmor = true}}\n"
        ),
    );
    let containerd = cluster.spawn("containerd.log", "containerd --config containerd.toml");
    let import = format!(
        "ctr --namespace k8s.io images import {}/image.tar",
        std::env::temp_dir().display()
    );
    eventually("the image", || cluster.shell(&import).code == Some(0));
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "authentication": {"webhook": {"enabled": false}, "anonymous": {"enabled": true}}, "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false, "makeIPTablesUtilChains": false,
        "clusterDNS": [ADDRESS], "clusterDomain": "cluster.local", "resolvConf": "",
        "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100, "volumePluginDir": cluster.path("plugins"),
    });
    cluster.write("kubelet.json", kubelet);
    let kubelet = format!(
        "kubelet --config=kubelet.json --kubeconfig=admin.kubeconfig --root-dir={folder}/kubelet --cert-dir=kubelet-certs
         --hostname-override=real --node-ip={ADDRESS} {kubelet_flags}
         --container-runtime-endpoint=unix://{socket} {gates}"
    );
    // There is no pod network, so the node is never Ready, and must not be tainted for it.
    let controllers =
        "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0
        --root-ca-file=certs/apiserver.crt --controllers=*,-node-lifecycle-controller";
    [
        containerd,
        cluster.spawn("kubelet.log", &kubelet),
        cluster.spawn("controllers.log", &format!("{controllers} {gates}")),
    ]
}
