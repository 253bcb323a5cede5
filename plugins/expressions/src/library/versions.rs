//! Kubernetes' library for semantic versions.

use super::comparison;
use crate::{Outcome, Value};

pub(super) const NAMES: &[&str] = &["isSemver", "major", "minor", "patch", "semver"];

pub(super) fn call(name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::*;
    Some(match (name, arguments) {
        ("semver", [String(text)] | [String(text), Bool(false)]) => Value::semver(text),
        ("semver", [String(text), Bool(true)]) => Value::semver(&normalize(text)),
        ("isSemver", _) => Ok(Bool(call("semver", arguments)?.is_ok())),
        ("major", [Semver(version)]) => Ok(Int(version.major as i64)),
        ("minor", [Semver(version)]) => Ok(Int(version.minor as i64)),
        ("patch", [Semver(version)]) => Ok(Int(version.patch as i64)),
        (_, [Semver(a), Semver(b)]) => return comparison(name, a.cmp_precedence(b)),
        _ => return None,
    })
}

/// Drops a leading `v` and leading zeros, and makes a missing minor or patch 0.
fn normalize(text: &str) -> String {
    let bare = text.strip_prefix('v').unwrap_or(text);
    let (core, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
    let without_zeros = |part: &str| part.parse::<u64>().map_or(part.into(), |own| own.to_string());
    let mut parts = Vec::from_iter(core.split('.').map(without_zeros));
    if suffix.is_empty() && parts.len() < 3 {
        parts.resize(3, "0".into());
    }
    parts.join(".") + suffix
}
