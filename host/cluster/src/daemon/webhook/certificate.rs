//! Keeps the serving certificate, and the bundle by which the API server trusts it, current.
//!
//! berth's own certificates are self-signed and shared through a Secret. The bundle holds the
//! previous, the current and the next one, so a renewal switches to one that is trusted already.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};

use super::registration::is_registered;
use super::tls::Current;
use super::{WebhookAddress, WebhookConfig};
use crate::api::named;
use crate::daemon::Shared;

pub(in crate::daemon) const FIRST_CERTIFICATE: &str = "the webhook's certificate";

const POLL: Duration = Duration::from_secs(2);
const WAIT_FOR_LEADER: Duration = Duration::from_secs(300);
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// A certificate waits this long as the next one, and then serves as long.
const SERVING_DAYS: i32 = 90;
const VALID_DAYS: i32 = 4 * SERVING_DAYS;
const RENEW_AT: &str = "berth.dev/renew-at";
const NAMES: &str = "berth.dev/names";
const NEXT_EXPIRES: &str = "berth.dev/next-expires";

/// All in PEM.
#[derive(Default, PartialEq)]
struct Serving {
    chain: String,
    key: String,
    roots: String,
}

pub(super) async fn keep(shared: &Shared, config: &WebhookConfig, current: &Current) {
    let (mut serving, mut reported) = (Serving::default(), None);
    let mut published = (String::new(), Instant::now());
    loop {
        let found = match &config.cert_dir {
            Some(folder) => read(folder),
            None => own(shared, config).await,
        };
        let mut result = found
            .and_then(|found| Current::default().set(&found.chain, &found.key).map(|()| found));
        if let Some(found) = result.as_mut().ok().filter(|found| **found != serving) {
            let is_new_issuer = config.cert_dir.is_some()
                && config.address.is_some()
                && !serving.roots.is_empty()
                && found.roots != serving.roots;
            if found.roots != published.0 {
                // Other replicas may see a new issuer's files later than this one.
                let earlier = if is_new_issuer { &serving.roots } else { "" };
                shared.change(|state| state.trusted_roots = format!("{}\n{earlier}", found.roots));
                shared.policies_changed.notify_one();
                published = (found.roots.clone(), Instant::now());
            }
            // Or sooner than the leader, who must register it first.
            if !is_new_issuer
                || published.1.elapsed() > WAIT_FOR_LEADER
                || is_registered(shared, &found.roots).await
            {
                current.set(&found.chain, &found.key).ok();
                shared.change(|state| {
                    state.certificate_expires = current.expires();
                    state.unsynced.remove(FIRST_CERTIFICATE);
                });
                match host(shared, config).filter(|host| !current.is_for(host)) {
                    Some(host) => tracing::error!(
                        "the webhook's certificate is not for {host}, so the API server will not trust it; issue one that has this name"
                    ),
                    None => tracing::info!("serving a new certificate"),
                }
                serving = std::mem::take(found);
            }
        }
        if let Some(problem) =
            result.as_ref().err().filter(|problem| reported.as_ref() != Some(*problem))
        {
            tracing::warn!("cannot load the webhook's certificate: {problem}");
        }
        reported = result.err();
        tokio::time::sleep(POLL).await;
    }
}

/// A name that the certificate is for, by which replicas know each other.
pub(in crate::daemon) fn certified_name(shared: &Shared) -> String {
    let named = shared.config.webhook.as_ref().and_then(|config| host(shared, config));
    named.unwrap_or("localhost".into())
}

/// The name by which the API server calls.
fn host(shared: &Shared, config: &WebhookConfig) -> Option<String> {
    config.address.as_ref().map(|address| match address {
        WebhookAddress::Url(url) => {
            url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned()
        }
        WebhookAddress::Service(service) => {
            format!("{service}.{}.svc", shared.config.system_namespace)
        }
    })
}

fn read(folder: &Path) -> Result<Serving, String> {
    let file = |name: &str| {
        std::fs::read_to_string(folder.join(name))
            .map_err(|error| format!("{}: {error}", folder.join(name).display()))
    };
    let chain = file("tls.crt")?;
    let roots = file("ca.crt").ok().filter(|pem| !pem.is_empty()).unwrap_or_else(|| chain.clone());
    Ok(Serving { chain, key: file("tls.key")?, roots })
}

fn field(secret: &Secret, key: &str) -> String {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key));
    bytes.map(|own| String::from_utf8_lossy(&own.0).into_owned()).unwrap_or_default()
}

/// Any replica may renew. Of two that try at once, one meets a conflict and takes the other's.
async fn own(shared: &Shared, config: &WebhookConfig) -> Result<Serving, String> {
    let (namespace, name) =
        (&shared.config.system_namespace, format!("{}-webhook", shared.config.scheduler_name));
    let failed = |error: &dyn std::fmt::Display| format!("the Secret {namespace}/{name}: {error}");
    let stored = shared.api.find(namespace, &name).await.map_err(|error| failed(&error))?;
    let mut secret =
        stored.unwrap_or(Secret { metadata: named(namespace, &name), ..Secret::default() });
    if renew(&mut secret, host(shared, config), Timestamp::now()).map_err(|error| failed(&error))? {
        secret = match shared.api.store(&secret).await {
            Err(error) if error.code() == Some(409) => shared.api.read(namespace, &name).await,
            other => other,
        }
        .map_err(|error| failed(&error))?;
    }
    Ok(Serving {
        chain: field(&secret, "tls.crt"),
        key: field(&secret, "tls.key"),
        roots: field(&secret, "ca.crt"),
    })
}

/// Returns whether it changed the Secret.
fn renew(secret: &mut Secret, host: Option<String>, now: Timestamp) -> Result<bool, rcgen::Error> {
    let mut notes = secret.metadata.annotations.clone().unwrap_or_default();
    let note = |key: &str| notes.get(key).map_or("", String::as_str);
    let time = |key: &str| note(key).parse().unwrap_or(Timestamp::MIN);
    let had: BTreeSet<String> = note(NAMES).split_terminator(',').map(String::from).collect();
    // Names are only added, so that replicas with different flags do not take turns.
    let names: BTreeSet<String> =
        had.iter().cloned().chain(host).chain(["localhost".into(), "127.0.0.1".into()]).collect();
    let [current, next] = ["tls", "next"]
        .map(|stem| [".crt", ".key"].map(|end| field(secret, &format!("{stem}{end}"))));
    let is_usable =
        |[chain, key]: &[String; 2]| names == had && Current::default().set(chain, key).is_ok();
    if now < time(RENEW_AT) && is_usable(&current) {
        return Ok(false);
    }
    let next_lasts = time(NEXT_EXPIRES) > now + DAY * (SERVING_DAYS + 1);
    let [chain, key] = if next_lasts && is_usable(&next) { next } else { make(&names, now)? };
    let [next_chain, next_key] = make(&names, now)?;
    let roots = format!("{}{chain}{next_chain}", current[0]);
    let data = [
        ("tls.crt", chain),
        ("tls.key", key),
        ("next.crt", next_chain),
        ("next.key", next_key),
        ("ca.crt", roots),
    ];
    secret.data = Some(data.map(|(key, pem)| (key.into(), ByteString(pem.into()))).into());
    notes.insert(NAMES.into(), Vec::from_iter(names).join(","));
    notes.insert(RENEW_AT.into(), format!("{:.0}", now + DAY * SERVING_DAYS));
    notes.insert(NEXT_EXPIRES.into(), format!("{:.0}", now + DAY * (VALID_DAYS - 1)));
    secret.metadata.annotations = Some(notes);
    Ok(true)
}

fn make(names: &BTreeSet<String>, now: Timestamp) -> Result<[String; 2], rcgen::Error> {
    let midnight = |days: i32| {
        let date = jiff::tz::Offset::UTC.to_datetime(now + DAY * days);
        date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::new(Vec::from_iter(names.iter().cloned()))?;
    (params.not_before, params.not_after) = (midnight(-1), midnight(VALID_DAYS));
    // A verifier may look in its bundle by name alone.
    params.distinguished_name.push(DnType::CommonName, format!("berth {}", uuid::Uuid::new_v4()));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    Ok([params.self_signed(&key)?.pem(), key.serialize_pem()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_serves_what_was_trusted_unless_that_would_expire_or_lacks_a_name() {
        let (mut secret, start) = (Secret::default(), Timestamp::now());
        let mut step = |host: &str, day: i32| {
            let [served, trusted] = ["tls.crt", "ca.crt"].map(|key| field(&secret, key));
            let changed = renew(&mut secret, Some(host.into()), start + DAY * day).unwrap();
            assert!(field(&secret, "ca.crt").contains(&served));
            changed.then(|| trusted.contains(&field(&secret, "tls.crt")))
        };
        assert_eq!(step("a.test", 0), Some(false));
        assert_eq!(step("a.test", 89), None);
        assert_eq!(step("a.test", 90), Some(true));
        assert_eq!(step("a.test", 400), Some(false));
        assert_eq!(step("b.test", 400), Some(false));
        assert_eq!(step("a.test", 400), None);
    }
}
