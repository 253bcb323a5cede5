//! One repository of an OCI registry, with plugins in the Wasm artifact layout.

use std::cell::RefCell;

use http::{Method, StatusCode, Uri};
use serde_json::{Value, json};

use crate::credentials::Credentials;
use crate::location::{Artifact, hash_in, origin};
use crate::web::{Answer, Call, MAX_DOCUMENT_BYTES, Web};
use crate::{Error, login, sha256_hex};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.wasm.config.v0+json";
pub(crate) const WASM_LAYER: &str = "application/wasm";
const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json, */*";

pub(crate) struct Repository<'a> {
    web: &'a Web<'a>,
    artifact: &'a Artifact,
    origin: String,
    actions: &'static str,
    authorization: RefCell<Option<String>>,
}

pub(crate) fn items(json: &Value) -> impl Iterator<Item = &Value> {
    json.as_array().into_iter().flatten()
}

/// The hash of what a descriptor points to.
pub(crate) fn hash_of(descriptor: &Value) -> Option<&str> {
    hash_in(descriptor["digest"].as_str()?)
}

pub(crate) fn uri(text: String) -> Result<Uri, Error> {
    text.parse().map_err(|_| Error::Failed(format!("the registry gave {text:.200?} as a URL")))
}

pub(crate) fn with_query(url: &str, pairs: &[(&str, &str)]) -> Result<Uri, Error> {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    uri(format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' }))
}

impl<'a> Repository<'a> {
    pub fn new(web: &'a Web<'a>, artifact: &'a Artifact, actions: &'static str) -> Self {
        let scheme = if web.client.plain_http { "http" } else { "https" };
        let host = if artifact.registry == "docker.io" {
            "registry-1.docker.io"
        } else {
            &artifact.registry
        };
        let origin = origin(&format!("{scheme}://{host}").parse().unwrap_or_default());
        Self { web, artifact, origin, actions, authorization: RefCell::default() }
    }

    fn url(&self, path: &str) -> Result<Uri, Error> {
        uri(format!("{}/v2/{}/{path}", self.origin, self.artifact.repository))
    }

    fn send(
        &self,
        method: Method,
        url: Uri,
        content: Option<(&str, &[u8])>,
        max_bytes: usize,
    ) -> Result<Answer, Error> {
        let send = || {
            let authorization = self.authorization.borrow();
            let home = Some((&*self.origin, authorization.as_deref()));
            self.web.send(Call {
                method: method.clone(),
                url: url.clone(),
                content,
                accept: ACCEPTED,
                home,
                max_bytes,
            })
        };
        let answer = send()?;
        // A server that the registry redirects to has no claim on the registry's credentials.
        if answer.status != StatusCode::UNAUTHORIZED || answer.origin() != self.origin {
            return Ok(answer);
        }
        match (self.log_in(&answer)?, &self.web.client.credentials_file) {
            (None, Some(file)) => Err(Error::Failed(format!(
                "{} answers 401, and {} has no credentials for it; add them there, or name another file with --registry-config",
                self.origin,
                file.display()
            ))),
            (authorization, _) => {
                self.authorization.replace(authorization);
                send()
            }
        }
    }

    fn log_in(&self, refusal: &Answer) -> Result<Option<String>, Error> {
        let credentials = match &self.web.client.credentials_file {
            Some(file) => Credentials::read(file, &self.artifact.registry)?,
            None => Credentials::default(),
        };
        let scope = format!("repository:{}:{}", self.artifact.repository, self.actions);
        login::authorization(self.web, refusal, credentials, &scope)
    }

    /// What is asked for by its digest is checked against it.
    fn get(&self, collection: &str, reference: &str, max_bytes: usize) -> Result<Vec<u8>, Error> {
        let url = self.url(&format!("{collection}/{reference}"))?;
        let bytes = self.send(Method::GET, url, None, max_bytes)?.body()?;
        match (hash_in(reference).filter(|_| collection != "referrers"), sha256_hex(&bytes)) {
            (Some(expected), actual) if expected != actual => {
                Err(Error::WrongBytes { location: self.name(), expected: expected.into(), actual })
            }
            _ => Ok(bytes),
        }
    }

    pub fn name(&self) -> String {
        format!("oci://{}/{}", self.artifact.registry, self.artifact.repository)
    }

    pub fn blob(&self, sha256: &str, max_bytes: usize) -> Result<Vec<u8>, Error> {
        self.get("blobs", &format!("sha256:{sha256}"), max_bytes)
    }

    /// Null if it is not there.
    pub fn document(&self, collection: &str, reference: &str) -> Result<Value, Error> {
        match self.get(collection, reference, MAX_DOCUMENT_BYTES) {
            Err(Error::Missing(_)) => Ok(Value::Null),
            bytes => Ok(serde_json::from_slice(&bytes?).unwrap_or_default()),
        }
    }

    pub fn manifest(&self, reference: &str) -> Result<Vec<u8>, Error> {
        self.get("manifests", reference, MAX_DOCUMENT_BYTES)
    }

    /// Returns the hash of the manifest, which depends on the component alone.
    pub fn push(
        &self,
        reference: &str,
        component: &[u8],
        exports: &[String],
        imports: &[String],
    ) -> Result<String, Error> {
        let mut layer = self.upload(WASM_LAYER, component)?;
        layer["annotations"] = json!({"org.opencontainers.image.title": "plugin.wasm"});
        let config = json!({
            "created": "1970-01-01T00:00:00Z",
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [layer["digest"]],
            "component": {"exports": exports, "imports": imports},
        });
        let config = self.upload(CONFIG, config.to_string().as_bytes())?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]})
                .to_string();
        let url = self.url(&format!("manifests/{reference}"))?;
        self.send(Method::PUT, url, Some((MANIFEST, manifest.as_bytes())), MAX_DOCUMENT_BYTES)?
            .body()?;
        Ok(sha256_hex(manifest.as_bytes()))
    }

    /// Returns its descriptor.
    fn upload(&self, media_type: &str, bytes: &[u8]) -> Result<Value, Error> {
        let (digest, raw) = (format!("sha256:{}", sha256_hex(bytes)), "application/octet-stream");
        let begun = self.send(
            Method::POST,
            self.url("blobs/uploads/")?,
            Some((raw, &[])),
            MAX_DOCUMENT_BYTES,
        )?;
        let place = begun.location();
        begun.body()?;
        let url = with_query(&place?.to_string(), &[("digest", &digest)])?;
        self.send(Method::PUT, url, Some((raw, bytes)), MAX_DOCUMENT_BYTES)?.body()?;
        Ok(json!({"mediaType": media_type, "digest": digest, "size": bytes.len()}))
    }
}
