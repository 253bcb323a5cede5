//! cosign's signatures by a key, in its older and its newer form. No transparency log is consulted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use webpki::RawPublicKeyEntity;
use webpki::ring::{
    ECDSA_P256_SHA256, ECDSA_P384_SHA256, ECDSA_P384_SHA384, ED25519, RSA_PKCS1_2048_8192_SHA256,
};

use crate::location::origin;
use crate::repository::{Repository, hash_of, items};
use crate::web::{MAX_DOCUMENT_BYTES, Web};
use crate::{Error, sha256_hex};

const MAX_SIGNATURES: usize = 32;
/// Any other statement, such as a scan's findings, is no approval.
const APPROVAL: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Clone, Debug)]
pub struct Key(SubjectPublicKeyInfoDer<'static>);

impl Key {
    pub fn from_pem(text: &[u8]) -> Result<Self, String> {
        let key = SubjectPublicKeyInfoDer::from_pem_slice(text)
            .ok()
            .filter(|key| RawPublicKeyEntity::try_from(key).is_ok());
        key.map(Self).ok_or("it holds no PEM public key, such as cosign.pub".into())
    }

    pub fn fingerprint(&self) -> String {
        sha256_hex(&self.0)
    }

    fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let algorithms = [
            ECDSA_P256_SHA256,
            ECDSA_P384_SHA256,
            ECDSA_P384_SHA384,
            ED25519,
            RSA_PKCS1_2048_8192_SHA256,
        ];
        RawPublicKeyEntity::try_from(&self.0).is_ok_and(|key| {
            algorithms.iter().any(|each| key.verify_signature(*each, message, signature).is_ok())
        })
    }
}

fn decoded(json: &Value) -> Vec<u8> {
    STANDARD.decode(json.as_str().unwrap_or_default().trim()).unwrap_or_default()
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}

fn signer<'a>(keys: &'a [Key], message: &[u8], signature: &Value) -> Option<&'a Key> {
    keys.iter().find(|key| key.has_signed(message, &decoded(signature)))
}

fn unsigned(what: &str, found: usize) -> Error {
    Error::Unsigned(match found {
        0 => format!("{what} has no signature, and --plugin-key requires one"),
        _ => format!("no signature of {what} is valid for these bytes under a --plugin-key"),
    })
}

/// `cosign sign-blob` leaves a bundle or a bare signature beside the file.
pub(crate) fn of_file<'a>(
    web: &Web,
    url: &Uri,
    component: &[u8],
    keys: &'a [Key],
) -> Result<&'a Key, Error> {
    let (name, mut found) = (origin(url) + url.path(), 0);
    for suffix in [".sigstore.json", ".sig"] {
        let text = match web
            .download(&(name.clone() + suffix).parse().unwrap_or_default(), MAX_DOCUMENT_BYTES)
        {
            Err(Error::Missing(_)) => continue,
            other => other?,
        };
        let (bundle, bare) = (json(&text), String::from_utf8_lossy(&text).into());
        let forms = [&bundle["messageSignature"]["signature"], &bundle["base64Signature"], &bare];
        if let Some(key) =
            forms.into_iter().find_map(|signature| signer(keys, component, signature))
        {
            return Ok(key);
        }
        found += 1;
    }
    Err(unsigned(&name, found))
}

pub(crate) fn of_artifact<'a>(
    repository: &Repository,
    manifest: &str,
    keys: &'a [Key],
) -> Result<&'a Key, Error> {
    let (digest, mut found) = (format!("sha256:{manifest}"), 0);
    let layers =
        |manifest: Value| Vec::from_iter(items(&manifest["layers"]).take(MAX_SIGNATURES).cloned());
    let content = |layer: &Value| {
        hash_of(layer).map_or(Ok(Vec::new()), |hash| repository.blob(hash, MAX_DOCUMENT_BYTES))
    };
    for layer in layers(repository.document("manifests", &format!("sha256-{manifest}.sig"))?) {
        let (payload, signature) =
            (content(&layer)?, &layer["annotations"]["dev.cosignproject.cosign/signature"]);
        let is_about_it = json(&payload)["critical"]["image"]["docker-manifest-digest"] == *digest;
        match signer(keys, &payload, signature).filter(|_| is_about_it) {
            Some(key) => return Ok(key),
            None => found += 1,
        }
    }
    // A registry without the referrers API keeps the same index under a tag.
    let index = match repository.document("referrers", &digest) {
        Ok(index) if !index.is_null() => index,
        _ => repository.document("manifests", &format!("sha256-{manifest}"))?,
    };
    for referrer in items(&index["manifests"]).filter_map(hash_of).take(MAX_SIGNATURES) {
        let is_bundle = |layer: &Value| {
            layer["mediaType"]
                .as_str()
                .is_some_and(|kind| kind.starts_with("application/vnd.dev.sigstore.bundle"))
        };
        if let Some(layer) =
            layers(repository.document("manifests", &format!("sha256:{referrer}"))?)
                .into_iter()
                .find(is_bundle)
        {
            match envelope_signer(&json(&content(&layer)?)["dsseEnvelope"], manifest, keys) {
                Some(key) => return Ok(key),
                None => found += 1,
            }
        }
    }
    Err(unsigned(&format!("{}@{digest}", repository.name()), found))
}

fn envelope_signer<'a>(envelope: &Value, manifest: &str, keys: &'a [Key]) -> Option<&'a Key> {
    let (kind, payload) = (envelope["payloadType"].as_str()?, decoded(&envelope["payload"]));
    let statement = json(&payload);
    let approves = statement["predicateType"] == APPROVAL
        && items(&statement["subject"]).any(|each| each["digest"]["sha256"] == manifest);
    let message =
        [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), &payload].concat();
    items(&envelope["signatures"])
        .take(MAX_SIGNATURES)
        .find_map(|each| signer(keys, &message, &each["sig"]))
        .filter(|_| approves)
}
