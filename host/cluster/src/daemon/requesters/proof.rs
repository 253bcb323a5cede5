//! The signature that ties a user to one name and time, so that a later copy of it proves nothing.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use berth_engine::Timestamp;
use berth_objects::json::{text, time};
use berth_objects::{REQUESTER_ANNOTATION, REQUESTER_PROOF_ANNOTATION};
use ring::hmac;
use serde_json::{Value, json};

/// Between berth's clock at admission and the API server's at creation.
const MAX_SKEW_MS: u64 = 120_000;
/// In place of the time, for an object that had its uid when it was signed.
const BY_UID: &str = "uid";

pub(super) struct Key(hmac::Key);

/// A new object has no uid yet, and may have no name. Its prefix and the time stand in for them.
fn statement(metadata: &Value, user: &str, when: &str) -> String {
    if when == BY_UID {
        return json!([user, metadata["uid"]]).to_string();
    }
    let prefix = text(&metadata["generateName"]);
    let name = if prefix.is_empty() { text(&metadata["name"]) } else { prefix };
    json!([user, metadata["namespace"], name, when]).to_string()
}

impl Key {
    pub fn new(bytes: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, bytes))
    }

    /// `created_at` is `None` for an object that is stored already.
    pub fn sign(&self, metadata: &Value, user: &str, created_at: Option<Timestamp>) -> String {
        let when = created_at.map_or(BY_UID.into(), |own| own.to_string());
        let tag = hmac::sign(&self.0, statement(metadata, user, &when).as_bytes());
        format!("{when}.{}", URL_SAFE_NO_PAD.encode(tag))
    }

    /// For a stored object.
    pub fn verified_user(&self, metadata: &Value) -> Option<String> {
        let user = metadata["annotations"][REQUESTER_ANNOTATION].as_str()?;
        let (when, tag) =
            metadata["annotations"][REQUESTER_PROOF_ANNOTATION].as_str()?.split_once('.')?;
        let tag = URL_SAFE_NO_PAD.decode(tag).ok()?;
        hmac::verify(&self.0, statement(metadata, user, when).as_bytes(), &tag).ok()?;
        let is_timely = |signed_at: u64| {
            signed_at.abs_diff(time(&metadata["creationTimestamp"])) <= MAX_SKEW_MS
        };
        (when == BY_UID || when.parse().is_ok_and(is_timely)).then(|| user.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_own_user_object_time_and_key() {
        let key = Key::new(b"one");
        let mut metadata =
            json!({"namespace": "a", "name": "p", "creationTimestamp": "1970-01-01T00:10:00Z"});
        let proof = key.sign(&metadata, "ana", Some(600_500));
        metadata["annotations"] =
            json!({REQUESTER_ANNOTATION: "ana", REQUESTER_PROOF_ANNOTATION: proof});
        assert_eq!(key.verified_user(&metadata).as_deref(), Some("ana"));
        assert_eq!(Key::new(b"another").verified_user(&metadata), None);
        for (pointer, value) in [
            ("/namespace", "b"),
            ("/name", "q"),
            ("/creationTimestamp", "1970-01-01T00:20:00Z"),
            ("/annotations/berth.dev~1requester", "bo"),
        ] {
            let mut copy = metadata.clone();
            *copy.pointer_mut(pointer).unwrap() = value.into();
            assert_eq!(key.verified_user(&copy), None, "{pointer}");
        }
    }
}
