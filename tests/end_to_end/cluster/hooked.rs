//! A replica that serves the webhooks, and ways to call them.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use super::harness::*;

pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
pub const VALIDATING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

pub struct Hooked {
    pub replica: Replica,
    pub port: u16,
}

impl Cluster {
    pub fn hooked(&self, flags: &str) -> Hooked {
        self.hooked_at(free_port(), flags)
    }

    pub fn hooked_at(&self, port: u16, flags: &str) -> Hooked {
        let replica = self.berth(&format!(
            "--webhook-listen=127.0.0.1:{port} --webhook-url=https://127.0.0.1:{port} {flags}"
        ));
        eventually("the registration", || !self.roots().is_empty());
        Hooked { replica, port }
    }

    /// Applies policies, and waits until each has a status.
    pub fn enforce(&self, policies: &[Value]) {
        self.apply(policies);
        eventually("the policies", || {
            let all = ["clusterpolicies", "policies"]
                .map(|plural| self.items(&format!("/apis/berth.dev/v1/{plural}")))
                .concat();
            all.iter()
                .all(|each| each["status"]["observedGeneration"] == each["metadata"]["generation"])
        });
    }

    /// What the API server trusts, in PEM.
    pub fn roots(&self) -> Vec<u8> {
        let bundle =
            &self.get(&format!("{MUTATING}/berth"))["webhooks"][0]["clientConfig"]["caBundle"];
        STANDARD.decode(bundle.as_str().unwrap_or_default()).unwrap()
    }

    /// A POST on a new connection. The status is 0 if there is no answer.
    pub fn https(
        &self,
        port: u16,
        roots: &[u8],
        path: &str,
        token: &str,
        body: impl ToString,
    ) -> (u16, Value) {
        let request = http::Request::post(path).header("authorization", format!("Bearer {token}"));
        let request =
            request.body(kube::client::Body::from(body.to_string().into_bytes())).unwrap();
        self.runtime.block_on(async {
            let Ok(response) = https_client(port, roots).send(request).await else {
                return (0, Value::Null);
            };
            (
                response.status().as_u16(),
                serde_json::from_slice(&response.into_body().collect_bytes().await.unwrap())
                    .unwrap(),
            )
        })
    }

    /// A dry run of `kubectl apply`, which prints the object as it would be stored.
    pub fn try_object(&self, object: &Value) -> Ran {
        self.pipe("kubectl apply --dry-run=server -o json -f -", object)
    }

    /// The pod as it would be stored, or why it would not be.
    pub fn try_pod(&self, pod: &Value) -> Result<Value, String> {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or("default");
        self.call("POST", &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), pod)
    }
}

/// It keeps its connection. Call this inside a runtime.
pub fn https_client(port: u16, roots: &[u8]) -> kube::Client {
    let mut config = kube::Config::new(format!("https://127.0.0.1:{port}").parse().unwrap());
    config.root_cert =
        Some(CertificateDer::pem_slice_iter(roots).map(|each| each.unwrap().to_vec()).collect());
    config.default_retry = false;
    config.try_into().unwrap()
}

/// Kubeflow's, and both kinds of PodGroup.
pub fn install_crds(cluster: &Cluster) -> Option<()> {
    create_crds(cluster, &public_data("crds")?);
    Some(())
}

/// The real ones if they are there, and otherwise minimal ones.
pub fn install_pod_groups(cluster: &Cluster) {
    let minimal = repository().join("tests/end_to_end/cluster/pod-groups.yaml");
    create_crds(cluster, &data_folder("crds").unwrap_or(minimal));
}

pub fn create_crds(cluster: &Cluster, files: &Path) {
    cluster.shell(&format!("kubectl create -f {}", files.display())).ok();
    // It fails on a CRD that has no conditions yet.
    eventually("the CRDs", || {
        cluster.shell("kubectl wait crd --all --for=condition=Established").code == Some(0)
    });
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn plain_pod(name: &str) -> Value {
    pod(name).with("spec.containers.0.image", "app")
}

pub fn shipper(resources: Value) -> Value {
    let container = json!({"name": "ship", "image": "shipper", "resources": resources});
    policy("logs", "sidecar", json!({"sidecars": [{"container": container}]}))
}
