//! Kubernetes' library for URLs. It takes what Go takes: an absolute URL, or an absolute path.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::{Outcome, Value};

pub(super) const NAMES: &[&str] = &[
    "getEscapedPath",
    "getHost",
    "getHostname",
    "getPort",
    "getQuery",
    "getScheme",
    "isURL",
    "url",
];

/// The marks that a user, a host and a path may all have unescaped.
const PLAIN_MARKS: &str = "-._~!$&'()*+,;=:";

/// The parts are as they were written, but for the scheme and the host.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Url {
    scheme: String,
    user: String,
    /// With the port.
    host: String,
    path: String,
    /// What follows the scheme in a URL such as `mailto:someone`.
    opaque: String,
    query: String,
    fragment: String,
}

pub(super) fn call(name: &str, arguments: &[Value]) -> Option<Outcome> {
    Some(Ok(match (name, arguments) {
        ("isURL", [Value::String(text)]) => Value::Bool(is_url(text)),
        ("url", [Value::String(text)]) => match Url::parse(text) {
            Some(url) => Value::Url(Rc::new(url)),
            None => return Some(Err(format!("{text:?} is not an absolute URL or path"))),
        },
        ("getScheme", [Value::Url(url)]) => Value::string(&url.scheme),
        ("getHost", [Value::Url(url)]) => Value::string(&url.host),
        ("getHostname", [Value::Url(url)]) => Value::string(url.hostname_and_port().0),
        ("getPort", [Value::Url(url)]) => Value::string(url.hostname_and_port().1),
        ("getEscapedPath", [Value::Url(url)]) => Value::string(&url.escaped_path()),
        ("getQuery", [Value::Url(url)]) => url.query_values(),
        _ => return None,
    }))
}

/// Go checks the text as the target of a request, in which `#` has no meaning.
pub(super) fn is_url(text: &str) -> bool {
    let is_absolute = |url: Url| !url.scheme.is_empty() || text.starts_with('/');
    text == "*" || Url::split(text, false).is_some_and(is_absolute)
}

impl Url {
    fn parse(text: &str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        if !is_url(text) || unescape(fragment).is_none() {
            return None;
        }
        Some(Self { fragment: fragment.into(), ..Self::split(rest, true)? })
    }

    /// `may_omit_scheme` says whether `//name/a` has a host, or is all path.
    fn split(text: &str, may_omit_scheme: bool) -> Option<Self> {
        if text.contains(|letter: char| letter.is_ascii_control()) {
            return None;
        }
        let (rest, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, mut rest) = split_scheme(rest);
        let mut url =
            Self { scheme: scheme.to_ascii_lowercase(), query: query.into(), ..Self::default() };
        if !scheme.is_empty() && !rest.starts_with('/') {
            url.opaque = rest.into();
            return Some(url);
        }
        let may_have_host = !scheme.is_empty() || (may_omit_scheme && !rest.starts_with("///"));
        if may_have_host && let Some(after_slashes) = rest.strip_prefix("//") {
            let end = after_slashes.find('/').unwrap_or(after_slashes.len());
            let (authority, path) = after_slashes.split_at(end);
            let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
            if !user.chars().all(|letter| is_plain(letter, "%@")) {
                return None;
            }
            unescape(user)?;
            url.user = user.into();
            url.host = parse_host(host)?;
            rest = path;
        }
        unescape(rest)?;
        url.path = rest.into();
        Some(url)
    }

    pub(crate) fn length(&self) -> usize {
        let Self { scheme, user, host, path, opaque, query, fragment } = self;
        [scheme, user, host, path, opaque, query, fragment].map(String::len).iter().sum()
    }

    fn hostname_and_port(&self) -> (&str, &str) {
        let (name, port) = match self.host.rsplit_once(':') {
            Some((name, port)) if is_port(port) => (name, port),
            _ => (self.host.as_str(), ""),
        };
        let within_brackets = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        (within_brackets.unwrap_or(name), port)
    }

    /// A path that is validly escaped stays as it was written. Any other is escaped afresh.
    fn escaped_path(&self) -> String {
        if self.path.chars().all(|letter| is_plain(letter, "/@[]%")) {
            return self.path.clone();
        }
        let mut escaped = String::new();
        for byte in unescape(&self.path).unwrap_or_default() {
            if byte.is_ascii_alphanumeric() || b"-._~$&+,/:;=@".contains(&byte) {
                escaped.push(byte.into());
            } else {
                escaped += &format!("%{byte:02X}");
            }
        }
        escaped
    }

    /// Go passes over a pair that is malformed.
    fn query_values(&self) -> Value {
        let decode = |text: &str| {
            unescape(&text.replace('+', " ")).map(|own| String::from_utf8_lossy(&own).into_owned())
        };
        let mut all: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        for pair in self.query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if let (Some(key), Some(value)) = (decode(key), decode(value)) {
                all.entry(key).or_default().push(Value::string(&value));
            }
        }
        let entries = all.into_iter().map(|(key, own)| (Value::string(&key), Value::list(own)));
        Value::map(entries.collect())
    }
}

fn is_plain(letter: char, more_marks: &str) -> bool {
    letter.is_ascii_alphanumeric() || PLAIN_MARKS.contains(letter) || more_marks.contains(letter)
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn split_scheme(text: &str) -> (&str, &str) {
    let is_scheme = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    text.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", text))
}

fn parse_host(written: &str) -> Option<String> {
    let port = if written.starts_with('[') {
        let (_, after) = written.rsplit_once(']')?;
        if after.is_empty() { "" } else { after.strip_prefix(':')? }
    } else {
        written.rsplit_once(':').map_or("", |(_, port)| port)
    };
    let has_plain_letters = written.chars().all(|own| !own.is_ascii() || is_plain(own, "[]<>\"%"));
    // An escape may stand only for `%` itself, or for a byte beyond ASCII.
    let mut escapes = written.split('%').skip(1);
    let hides_ascii =
        escapes.any(|own| !own.starts_with("25") && own.starts_with(|first| first < '8'));
    if !is_port(port) || !has_plain_letters || hides_ascii {
        return None;
    }
    Some(String::from_utf8_lossy(&unescape(written)?).into_owned())
}

/// `None` if a `%` is not followed by two hexadecimal digits.
fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        if byte == b'%' {
            let high = char::from(bytes.next()?).to_digit(16)?;
            let low = char::from(bytes.next()?).to_digit(16)?;
            decoded.push((high * 16 + low) as u8);
        } else {
            decoded.push(byte);
        }
    }
    Some(decoded)
}
