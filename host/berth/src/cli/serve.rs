//! The flags of `berth serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use berth_cluster::Header;
use berth_objects::duration;
use berth_quantity::Quantity;
use clap::{Args, value_parser};
use http::Uri;

use super::Loading;
use super::values::at_least_a_second;

#[derive(Args)]
pub struct Serve {
    /// The address for the API, on loopback unless it serves a cluster; port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    pub listen: SocketAddr,
    /// Write the log as JSON, one object a line
    #[arg(long)]
    pub log_json: bool,
    /// How much journal of its past decisions the daemon keeps for `berth replay`; 0 for none
    #[arg(long, value_name = "BYTES", default_value = "256Mi")]
    pub journal_size: Quantity,
    #[command(flatten)]
    pub local: Local,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub webhook: Webhook,
    #[command(flatten)]
    pub resizing: Resizing,
    #[command(flatten)]
    pub gpu_shares: GpuShares,
    #[command(flatten)]
    pub usage: Usage,
    #[command(flatten)]
    pub accounting: super::Accounting,
    #[command(flatten)]
    pub tasks: super::Tasks,
    #[command(flatten)]
    pub kept_logs: super::KeptLogs,
    #[command(flatten)]
    pub sharing: super::Sharing,
    #[command(flatten)]
    pub inference: super::Inference,
    #[command(flatten)]
    pub loading: Loading,
}

#[derive(Args)]
#[command(next_help_heading = "On a cluster")]
pub struct Cluster {
    /// Use the service account of the pod that berth runs in
    #[arg(long)]
    pub in_cluster: bool,
    /// The schedulerName of the pods to place, and the name of the Lease
    #[arg(long, value_name = "NAME", default_value = super::SCHEDULER_NAME)]
    pub scheduler_name: String,
    /// How long a standby waits for a silent leader before it takes over
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = lease_duration)]
    pub lease_duration: u64,
    /// The address at which other replicas reach this one, if it listens on 0.0.0.0
    #[arg(long, value_name = "IP", env = "BERTH_OWN_IP")]
    pub own_ip: Option<std::net::IpAddr>,
    /// Write nothing, and journal what berth would do with other schedulers' pods
    #[arg(long)]
    pub observe: bool,
    /// Take every PodGroup that has no pods yet as berth's, where no other gang scheduler runs
    #[arg(long)]
    pub own_pod_groups: bool,
    /// The class of the ProvisioningRequests that berth makes for waiting gangs, if the cluster has
    /// that kind; empty for none
    #[arg(
        long,
        value_name = "CLASS",
        default_value = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
    )]
    pub provisioning_class: String,
}

#[derive(Args)]
#[command(next_help_heading = "Admission on a cluster")]
pub struct Webhook {
    /// Serve the webhooks and the API over TLS on this address
    #[arg(long, value_name = "ADDR", value_parser = address, conflicts_with = "observe")]
    pub webhook_listen: Option<SocketAddr>,
    /// Register the webhooks at this URL, which must lead to --webhook-listen
    #[arg(long, value_name = "URL", value_parser = https_url, requires = "webhook_listen")]
    pub webhook_url: Option<Uri>,
    /// Register the webhooks at port 443 of this Service in berth's namespace, in place of
    /// --webhook-url
    #[arg(long, value_name = "NAME", requires = "webhook_listen", conflicts_with = "webhook_url")]
    pub webhook_service: Option<String>,
    /// A folder with the webhooks' tls.crt and tls.key, and the ca.crt that trusts them. berth
    /// reloads them [default: make and renew one]
    #[arg(long, value_name = "DIR", requires = "webhook_listen")]
    pub webhook_cert_dir: Option<PathBuf>,
    /// Leave the objects of this namespace alone, like those of kube-system and berth's own
    #[arg(long = "exempt-namespace", value_name = "NAME", value_delimiter = ',')]
    pub exempt_namespaces: Vec<String>,
    /// How often to audit the objects that exist; 0 for never
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    pub audit_interval: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Resizing in place on a cluster")]
pub struct Resizing {
    /// The most pods to resize in a minute; 0 for none
    #[arg(long, value_name = "COUNT", default_value_t = 120)]
    pub resize_rate: u32,
    /// The least time between two resizes of one pod
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub resize_interval: u64,
    /// The least change of a request or a limit that is worth a resize
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = value_parser!(u8).range(..=100))]
    pub resize_threshold: u8,
}

#[derive(Args)]
#[command(next_help_heading = "Shares of GPUs on a cluster")]
pub struct GpuShares {
    /// Whether pods may share the GPUs of a device plugin or a DRA driver
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub share_gpus: bool,
    /// The environment variable that tells a container its GPUs
    #[arg(long, value_name = "NAME", default_value = super::GPU_VARIABLE, value_parser = identifier)]
    pub gpu_variable: String,
    /// The RuntimeClass for pods with a share of a GPU that name none, if the cluster has it; empty
    /// for none
    #[arg(long, value_name = "NAME", default_value = "nvidia")]
    pub gpu_runtime_class: String,
    /// Name a shared GPU to its containers as a CDI device of this kind, such as
    /// k8s.device-plugin.nvidia.com/gpu
    #[arg(long, value_name = "KIND", value_parser = cdi_kind)]
    pub gpu_cdi_kind: Option<String>,
    /// The most pods that berth creates to show autoscalers the GPUs that waiting shares need; 0
    /// for none
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    pub gpu_demand_pods: usize,
}

fn cdi_kind(text: &str) -> Result<String, &'static str> {
    let is_plain = |part: &str| {
        !part.is_empty()
            && part.chars().all(|own| own.is_ascii_alphanumeric() || "._-".contains(own))
    };
    let is_valid =
        text.split_once('/').is_some_and(|(vendor, class)| is_plain(vendor) && is_plain(class));
    is_valid.then(|| text.to_owned()).ok_or("write VENDOR/CLASS, such as nvidia.com/gpu")
}

#[derive(Args)]
#[command(next_help_heading = "Usage history")]
pub struct Usage {
    /// On a cluster, read facts and what pods used from this Prometheus
    #[arg(long, value_name = "URL", value_parser = url, conflicts_with = "observe")]
    pub prometheus_url: Option<Uri>,
    /// A file with a bearer token for Prometheus
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    pub prometheus_token_file: Option<PathBuf>,
    /// The user name for basic authentication to Prometheus
    #[arg(long, value_name = "NAME", value_parser = username, requires_all = ["prometheus_url", "prometheus_password_file"])]
    pub prometheus_username: Option<String>,
    /// A file with the password for basic authentication to Prometheus
    #[arg(
        long,
        value_name = "FILE",
        requires = "prometheus_username",
        conflicts_with = "prometheus_token_file"
    )]
    pub prometheus_password_file: Option<PathBuf>,
    /// A header that is not secret, to send with each query, such as 'X-Scope-OrgID: team'
    #[arg(long = "prometheus-header", value_name = "NAME: VALUE", value_parser = public_header, requires = "prometheus_url")]
    pub prometheus_headers: Vec<Header>,
    /// A file of secret headers to send with each query, one NAME: VALUE on each line
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    pub prometheus_headers_file: Option<PathBuf>,
    /// A file of CA certificates to trust for Prometheus [default: the system's]
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    pub prometheus_ca_file: Option<PathBuf>,
    /// A label that picks this cluster's series, if Prometheus has those of several clusters
    #[arg(long = "prometheus-label", value_name = "KEY=VALUE", value_parser = series_label, requires = "prometheus_url")]
    pub prometheus_labels: Vec<(String, String)>,
    /// How long after a container's run ends berth reads its usage from Prometheus
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub prometheus_delay: u64,
    /// Pods with the same value of this label share a usage history, as they do with
    /// berth.dev/workload
    #[arg(long = "usage-label", value_name = "KEY", value_delimiter = ',')]
    pub usage_labels: Vec<String>,
    /// How long a run is kept in the usage history
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = at_least_a_second)]
    pub usage_max_age: u64,
    /// How much of a service's life counts as one run
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = at_least_a_second)]
    pub usage_period: u64,
}

#[derive(Args)]
#[command(next_help_heading = "On this machine")]
pub struct Local {
    /// The cores that pods may request [default: all]
    #[arg(long, alias = "cpu", value_name = "CORES")]
    pub cpus: Option<Quantity>,
    /// The memory that pods may request, such as 16Gi [default: all]
    #[arg(long, value_name = "BYTES")]
    pub memory: Option<Quantity>,
    /// How many GPUs to offer, of those that CUDA_VISIBLE_DEVICES allows [default: as nvidia-smi lists them]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u8).range(..=64))]
    pub gpus: Option<u8>,
    /// The node's name [default: the host's]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// A label for the node
    #[arg(long = "node-label", value_name = "KEY=VALUE", value_parser = label)]
    pub node_labels: Vec<(String, String)>,
    /// How long pods keep running if the daemon is killed and not started again
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub orphan_timeout: u64,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    text.replace("localhost:", "127.0.0.1:")
        .parse()
        .map_err(|_| "write an address like 127.0.0.1:7070".into())
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn url(text: &str) -> Result<Uri, String> {
    let is_plain = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.query().is_none()
            && !text.contains(['@', '#'])
    };
    text.parse()
        .ok()
        .filter(is_plain)
        .ok_or("write a URL like https://host:port, with no user or query".into())
}

fn https_url(text: &str) -> Result<Uri, String> {
    Some(url(text)?)
        .filter(|url| url.scheme_str() == Some("https"))
        .ok_or("the API server calls only https:// URLs".into())
}

fn username(text: &str) -> Result<String, String> {
    if text.contains(':') {
        return Err("give only the name, and the password in --prometheus-password-file".into());
    }
    Ok(text.to_owned())
}

fn public_header(text: &str) -> Result<Header, String> {
    let header: Header = text.parse()?;
    if header.name == http::header::AUTHORIZATION {
        return Err("others can read a command line; put it in --prometheus-headers-file".into());
    }
    Ok(header)
}

fn series_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = label(text)?;
    Ok((identifier(&key)?, value.trim_matches('"').to_owned()))
}

fn identifier(text: &str) -> Result<String, String> {
    let is_valid = text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_valid.then(|| text.to_owned()).ok_or("use letters, digits and '_' in the name".into())
}

/// A Lease holds whole seconds.
fn lease_duration(text: &str) -> Result<u64, String> {
    let is_valid = |ms: &u64| (2000..=3_600_000).contains(ms) && ms.is_multiple_of(1000);
    Some(duration(text)?).filter(is_valid).ok_or("it must be whole seconds, from 2s to 1h".into())
}
