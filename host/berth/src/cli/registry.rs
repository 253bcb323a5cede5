//! The flags on where plugins come from.

use std::path::PathBuf;

use berth_objects::duration;
use berth_policy::Sources;
use berth_registry::{Client, Key, Prefix};
use berth_sandbox::{Limits, PluginStore};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Registries")]
pub struct Registry {
    /// A file of credentials for registries, as in Docker's config.json or a pull secret
    /// [default: Docker's own]
    #[arg(long, value_name = "FILE")]
    registry_config: Option<PathBuf>,
    /// A file of CA certificates to trust for registries, besides the system's
    #[arg(long, value_name = "FILE")]
    registry_ca_file: Option<PathBuf>,
    /// Reach registries without TLS
    #[arg(long)]
    registry_plain_http: bool,
    /// Require plugins to have a cosign signature by this public key. With several keys, any one is
    /// enough
    #[arg(long = "plugin-key", value_name = "FILE", value_parser = key)]
    plugin_keys: Vec<Key>,
}

#[derive(Args)]
#[command(next_help_heading = "Registries")]
pub struct Fetching {
    /// Let policies fetch plugins from this oci:// or https:// URL and below
    /// [default: from nowhere]
    #[arg(long = "plugin-source", value_name = "URL", value_delimiter = ',')]
    plugin_sources: Vec<Prefix>,
    /// How long the daemon keeps its copy of a plugin that no policy names
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = duration)]
    plugin_max_age: u64,
    #[command(flatten)]
    pub registry: Registry,
}

fn key(file: &str) -> Result<Key, String> {
    Key::from_pem(&std::fs::read(file).map_err(|error| error.to_string())?)
}

impl Registry {
    pub fn client(&self) -> Client {
        let docker = std::env::var_os("DOCKER_CONFIG")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".docker")));
        Client {
            allowed: None,
            keys: self.plugin_keys.clone(),
            credentials_file: self
                .registry_config
                .clone()
                .or(docker.map(|folder| folder.join("config.json"))),
            ca_file: self.registry_ca_file.clone(),
            plain_http: self.registry_plain_http,
            max_bytes: Limits::PLUGIN_BYTES,
        }
    }
}

impl Fetching {
    pub fn sources(&self, store: Option<PluginStore>) -> Sources {
        let client =
            Client { allowed: Some(self.plugin_sources.clone()), ..self.registry.client() };
        Sources::new(store, client, std::time::Duration::from_millis(self.plugin_max_age))
    }
}
