//! Docker's `config.json`, which is also the form of a pull secret.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::Error;

/// Docker keeps the credentials of `docker.io` under this.
const HUB: &str = "https://index.docker.io/v1/";

fn host(key: &str) -> &str {
    let host =
        key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default();
    host.strip_prefix("index.").filter(|rest| *rest == "docker.io").unwrap_or(host)
}

/// The value of an `Authorization` header, if the file has something for this registry.
pub(crate) fn basic(file: &Path, registry: &str) -> Result<Option<String>, Error> {
    let unusable =
        |error: &dyn std::fmt::Display| Error::Failed(format!("{}: {error}", file.display()));
    let config: Value = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => serde_json::from_str(
            text.map_err(|error| unusable(&error))?.trim_start_matches('\u{feff}'),
        )
        .map_err(|error| unusable(&error))?,
    };
    let entry = |table: &str| {
        let mut entries = config[table].as_object().into_iter().flatten();
        entries
            .find(|(key, _)| host(key).eq_ignore_ascii_case(registry))
            .map_or(&Value::Null, |(_, entry)| entry)
    };
    let pair = |user: &Value, secret: &Value| {
        Some(STANDARD.encode(format!("{}:{}", user.as_str()?, secret.as_str()?)))
    };
    let (own, helper) =
        (entry("auths"), entry("credHelpers").as_str().or(config["credsStore"].as_str()));
    let helped = helper
        .map(|helper| ask(helper, if registry == "docker.io" { HUB } else { registry }))
        .transpose()?
        .unwrap_or_default();
    let encoded = pair(&helped["Username"], &helped["Secret"])
        .or(own["auth"].as_str().filter(|text| !text.is_empty()).map(String::from))
        .or(pair(&own["username"], &own["password"]));
    Ok(encoded.map(|encoded| format!("Basic {encoded}")))
}

/// A helper that has nothing for the registry prints no JSON.
fn ask(helper: &str, registry: &str) -> Result<Value, Error> {
    let program = format!("docker-credential-{helper}");
    let run = || {
        let mut child = Command::new(&program)
            .arg("get")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        child.stdin.take().map(|mut stdin| stdin.write_all(registry.as_bytes())).transpose()?;
        child.wait_with_output()
    };
    let output = run().map_err(|error| Error::Failed(format!("cannot run {program}: {error}")))?;
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
}
