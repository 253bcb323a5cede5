//! A registry, or a path in one, as the settings write it.

use std::fmt;

use berth_sdk::Image;

/// A host and any path, in the spelling of [`Image`].
#[derive(PartialEq)]
pub struct Location(String);

impl Location {
    pub fn parse(written: &str) -> Result<Self, String> {
        if written.contains("://") {
            return Err(format!("write {written:?} without a scheme, like registry.example/team"));
        }
        let mut segments = written.trim_end_matches('/').split('/');
        let first = segments.next().unwrap_or_default();
        let Some(mut location) = Image::registry_named(first).filter(|host| is_host(host)) else {
            return Err(format!(
                "{written:?} must begin with one registry's host, like docker.io or localhost:5000"
            ));
        };
        for segment in segments {
            if !is_path_segment(segment) {
                return Err(format!(
                    "write the path of {written:?} in lower case, with no tag, digest or wildcard"
                ));
            }
            location = format!("{location}/{segment}");
        }
        Ok(Self(location))
    }

    /// What follows this location in a full name without a tag, if the name is here or below.
    pub fn rest_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        let rest = name.strip_prefix(&self.0)?;
        (rest.is_empty() || rest.starts_with('/')).then_some(rest)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.rest_of(name).is_some()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_host(host: &str) -> bool {
    // The colons of an IPv6 address are inside its brackets.
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !host.ends_with(']') => (name, Some(port)),
        _ => (host, None),
    };
    if port.is_some_and(|port| port.parse::<u16>().is_err()) {
        return false;
    }
    if let Some(address) = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return address.parse::<std::net::Ipv6Addr>().is_ok();
    }
    name.split('.').all(|label| {
        !label.is_empty() && label.chars().all(|each| each.is_ascii_alphanumeric() || each == '-')
    })
}

fn is_path_segment(segment: &str) -> bool {
    let is_plain = |each: char| each.is_ascii_lowercase() || each.is_ascii_digit();
    segment.starts_with(is_plain)
        && segment.ends_with(is_plain)
        && segment.chars().all(|each| is_plain(each) || ['.', '_', '-'].contains(&each))
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
