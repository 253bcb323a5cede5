//! Where a plugin is, and which places are allowed.

use std::fmt;
use std::str::FromStr;

use http::Uri;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Oci(Artifact),
    Https(Uri),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    pub(crate) registry: String,
    pub(crate) repository: String,
    /// A tag or a digest.
    pub(crate) reference: String,
}

/// A scheme, a host, and whole segments of a path.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix(String);

fn parse(text: &str) -> Option<Uri> {
    let url: Uri = text.trim().parse().ok()?;
    let is_known = ["oci", "https"].contains(&url.scheme_str()?);
    (is_known && !url.authority()?.as_str().contains('@')).then_some(url)
}

pub(crate) fn origin(url: &Uri) -> String {
    let (scheme, host) = (url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default());
    let port = url.port_u16().filter(|port| *port != if scheme == "http" { 80 } else { 443 });
    format!(
        "{scheme}://{}{}",
        host.to_lowercase(),
        port.map_or(String::new(), |port| format!(":{port}"))
    )
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = parse(text).filter(|url| url.query().is_none() && !text.contains('*'));
        let url =
            url.ok_or("write oci://HOST/PATH or https://HOST/PATH, which allows all below it")?;
        Ok(Self(origin(&url) + url.path().trim_end_matches('/')))
    }
}

impl Prefix {
    pub fn covers(&self, location: &Location) -> bool {
        match location {
            Location::Https(url) => self.covers_url(url),
            Location::Oci(Artifact { registry, repository, .. }) => {
                format!("oci://{registry}/{repository}")
                    .parse()
                    .is_ok_and(|url| self.covers_url(&url))
            }
        }
    }

    pub(crate) fn covers_url(&self, url: &Uri) -> bool {
        (origin(url) + url.path()).strip_prefix(&self.0).is_some_and(|rest| {
            // A server may read any of these as a way up.
            let climbs = ["/..", "%2e", "%2f", "%5c", "%25", "\\"]
                .iter()
                .any(|part| rest.to_lowercase().contains(part));
            rest.is_empty() || (rest.starts_with('/') && !climbs)
        })
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "write {text:?} as oci://HOST/REPOSITORY:TAG, with the repository in lower case, or as an https:// URL with no user"
            )
        };
        let url = parse(text).ok_or_else(wrong)?;
        if url.scheme_str() == Some("https") {
            return Ok(Self::Https(url));
        }
        let path = url.path().trim_start_matches('/');
        let (tagged, digest) =
            path.split_once('@').map_or((path, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = tagged.split_once(':').unwrap_or((tagged, "latest"));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let is_valid = repository.split('/').chain([tag]).all(is_word)
            && repository == repository.to_lowercase()
            && digest.is_none_or(|digest| hash_in(digest).is_some())
            && url.query().is_none();
        let artifact = Artifact {
            registry: url.authority().map_or(String::new(), |host| host.as_str().to_lowercase()),
            repository: repository.into(),
            reference: digest.unwrap_or(tag).into(),
        };
        is_valid.then_some(Self::Oci(artifact)).ok_or_else(wrong)
    }
}

pub(crate) fn hash_in(digest: &str) -> Option<&str> {
    digest
        .strip_prefix("sha256:")
        .filter(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Https(url) => write!(f, "{}{}", origin(url), url.path()),
            Self::Oci(Artifact { registry, repository, reference }) => {
                write!(
                    f,
                    "oci://{registry}/{repository}{}{reference}",
                    if reference.contains(':') { '@' } else { ':' }
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_covers_whole_hosts_and_segments_and_no_way_out_of_them() {
        let covers = |prefix: &str, text: &str| {
            text.parse().is_ok_and(|location| prefix.parse::<Prefix>().unwrap().covers(&location))
        };
        for (prefix, inside) in [
            ("oci://r.example/team/", "oci://R.example/team/a/b:V1"),
            ("oci://r.example/team/a", "oci://r.example/team/a"),
            ("oci://r.example:5000", "oci://r.example:5000/a:1"),
            ("https://w.example/a%2Fb", "https://w.example:443/a%2Fb/p.wasm?at=../"),
        ] {
            assert!(covers(prefix, inside), "{inside}");
        }
        for outside in [
            "https://w.example/teams/p",
            "https://w.example.test/team/p",
            "https://w.example:444/team/p",
            "https://w.example/team/../p",
            "https://w.example/team/%2E%2e/p",
            "https://w.example/team/..;/p",
            "https://w.example@x.example/team/p",
            "http://w.example/team/p",
            "oci://w.example/team/p",
        ] {
            assert!(!covers("https://w.example/team", outside), "{outside}");
        }
        assert!(!covers("oci://r.example/team", "oci://r.example/team/../other:1"));
    }
}
