//! The names of images, read as a container runtime reads them.

use std::fmt;

const DOCKER_HUB_ALIASES: [&str; 3] =
    ["index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"];

/// An image's name in one spelling, so that it can be compared or rewritten.
///
/// ```
/// use berth_sdk::Image;
///
/// let image = Image::parse("nginx:1");
/// assert_eq!(image.registry, "docker.io");
/// assert_eq!(image.to_string(), "docker.io/library/nginx:1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The host in lower case, with its port if it has one.
    pub registry: String,
    /// The path in the registry, such as `library/nginx`.
    pub repository: String,
    /// The tag, if one is written. With no tag or digest, a runtime pulls `latest`.
    pub tag: Option<String>,
    /// The digest, such as `sha256:HEX`, if one is written.
    pub digest: Option<String>,
}

impl Image {
    /// The registry of an image that names none. Its other host names are read as this one.
    pub const DOCKER_HUB: &str = "docker.io";

    /// Splits a name into its parts. It does not check that a registry would accept them.
    pub fn parse(name: &str) -> Self {
        let with_registry = name
            .split_once('/')
            .and_then(|(first, path)| Some((Self::registry_named(first)?, path)));
        let (registry, path) = with_registry.unwrap_or((Self::DOCKER_HUB.into(), name));
        let (path, digest) = split_off(path, '@');
        let (path, tag) = split_off(path, ':');
        let is_official = registry == Self::DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        Self { registry, repository, tag, digest }
    }

    /// The registry that the first segment of a name stands for, or `None` if that segment would
    /// be taken for an account on Docker Hub.
    pub fn registry_named(segment: &str) -> Option<String> {
        // A path cannot have capitals, so runtimes take a first segment that has any for a host.
        let is_host = segment.contains(['.', ':'])
            || segment == "localhost"
            || segment.contains(char::is_uppercase);
        if !is_host {
            return None;
        }
        let host = segment.to_ascii_lowercase();
        if DOCKER_HUB_ALIASES.contains(&host.as_str()) {
            return Some(Self::DOCKER_HUB.into());
        }
        Some(host)
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<String>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after.into())),
        None => (text, None),
    }
}

impl fmt::Display for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(formatter, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(formatter, "@{digest}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_a_tag_and_a_digest_are_told_apart() {
        let expected = Image {
            registry: "corp.example:5000".into(),
            repository: "team/app".into(),
            tag: Some("V1".into()),
            digest: Some("sha256:00".into()),
        };
        assert_eq!(Image::parse("Corp.Example:5000/team/app:V1@sha256:00"), expected);
    }

    #[test]
    fn a_name_is_completed_as_a_runtime_completes_it() {
        for (written, full) in [
            ("nginx", "docker.io/library/nginx"),
            ("nginx@sha256:00", "docker.io/library/nginx@sha256:00"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("team/app", "docker.io/team/app"),
            ("localhost/app", "localhost/app"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("[::1]:5000/app:1", "[::1]:5000/app:1"),
        ] {
            assert_eq!(Image::parse(written).to_string(), full);
        }
    }
}
