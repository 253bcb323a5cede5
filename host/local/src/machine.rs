//! This machine as a Node object.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use berth_objects::{GPU_MODEL_LABEL, check_name, machine_node};
use berth_quantity::Quantity;
use serde_json::Value;
use sysinfo::System;
use wait_timeout::ChildExt;

const MAX_PODS: u32 = 110;
const NVIDIA_SMI_TIMEOUT: Duration = Duration::from_secs(20);

/// What is `None` is detected.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub name: Option<String>,
    pub cpus: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub gpus: Option<u8>,
    pub labels: Vec<(String, String)>,
}

impl Machine {
    pub(crate) fn node(&self) -> Value {
        let host = || System::host_name().map(|name| name.to_lowercase());
        let name = self.name.clone().or_else(|| host().filter(|name| check_name("", name).is_ok()));
        let cores = || std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let models = if self.gpus.is_some() { Vec::new() } else { detect_gpus() };
        let mut node = machine_node(
            name.as_deref().unwrap_or("local"),
            self.cpus.map_or_else(|| 1000 * cores(), Quantity::milli),
            self.memory.map_or_else(detect_memory_bytes, Quantity::units),
            self.gpus.map_or(models.len() as u64, u64::from),
            MAX_PODS,
        );
        let architecture =
            std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let labels = &mut node["metadata"]["labels"];
        labels["kubernetes.io/arch"] = architecture.into();
        if let Some(model) =
            models.first().filter(|first| models.iter().all(|other| other == *first))
        {
            labels[GPU_MODEL_LABEL] = model.as_str().into();
        }
        for (key, value) in &self.labels {
            labels[key] = value.as_str().into();
        }
        node
    }
}

fn detect_memory_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
}

/// Each GPU's model, by index.
fn detect_gpus() -> Vec<String> {
    match ask_nvidia_smi() {
        Ok(listing) => models(&listing),
        Err(error) => {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(
                    "offering no GPUs, as nvidia-smi failed: {error}; --gpus sets a count"
                );
            }
            Vec::new()
        }
    }
}

fn ask_nvidia_smi() -> io::Result<String> {
    let mut command = Command::new("nvidia-smi");
    let query = command.args(["--query-gpu=name", "--format=csv,noheader"]);
    let mut child = query.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    // It hangs when the driver does.
    if child.wait_timeout(NVIDIA_SMI_TIMEOUT)?.is_none() {
        child.kill()?;
    }
    let output = child.wait_with_output()?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() {
        Ok(text)
    } else {
        Err(io::Error::other(format!("{} {text}", output.status)))
    }
}

/// Spelled as NVIDIA's feature discovery labels them.
fn models(listing: &str) -> Vec<String> {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join("-");
    listing.lines().map(words).filter(|model| !model.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_line_of_the_listing_is_one_gpu() {
        let models = super::models("NVIDIA A100-SXM4-40GB\r\nTesla T4\n\n");
        assert_eq!(models, ["NVIDIA-A100-SXM4-40GB", "Tesla-T4"]);
    }
}
