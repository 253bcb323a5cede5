//! Compares images with the allowed ones, however each is spelled.

use berth_sdk::Image;

const DOCKER_HUB: &str = Image::DOCKER_HUB;
/// Docker Hub's namespace for the images that are named by one word.
const OFFICIAL: &str = "library";

/// Whether an entry of `allowedRegistries` covers the image.
pub fn is_covered(image: &str, entry: &str) -> bool {
    let image = full_name(image);
    prefixes(entry).iter().any(|prefix| starts_at_a_boundary(&image, prefix))
}

/// The boundary keeps `corp.example` from admitting `corp.example.evil.example`.
fn starts_at_a_boundary(image: &str, prefix: &str) -> bool {
    let Some(rest) = image.strip_prefix(prefix) else { return false };
    // After a bare host, a colon starts a port and so names another registry.
    let has_path = prefix.contains('/');
    rest.starts_with('/') || (has_path && (rest.is_empty() || rest.starts_with([':', '@'])))
}

/// The name that a container runtime would pull: `nginx` is `docker.io/library/nginx:latest`.
fn full_name(image: &str) -> String {
    let mut image = Image::parse(image);
    if image.tag.is_none() && image.digest.is_none() {
        image.tag = Some("latest".into());
    }
    image.to_string()
}

/// What the full name of an image starts with, for each way to read the entry.
fn prefixes(entry: &str) -> Vec<String> {
    let entry = entry.trim_end_matches('/');
    let official_image = |name: &str| format!("{DOCKER_HUB}/{OFFICIAL}/{name}");
    let mut prefixes = Vec::new();
    if let Some((first, rest)) = entry.split_once('/') {
        let (host, path) = match Image::registry_named(first) {
            Some(host) => (host, rest),
            None => (DOCKER_HUB.into(), entry),
        };
        prefixes.push(format!("{host}/{path}"));
        // `docker.io/redis` is both an account and an official image.
        if host == DOCKER_HUB && !path.contains('/') {
            prefixes.push(official_image(path));
        }
    } else if entry == OFFICIAL {
        prefixes.push(format!("{DOCKER_HUB}/{OFFICIAL}"));
    } else {
        prefixes.extend(Image::registry_named(entry));
        // One word is never an account: it may be meant as a host, and anyone can open an account.
        let without_tag = entry.split([':', '@']).next().unwrap_or(entry);
        if Image::registry_named(without_tag).is_none() {
            prefixes.push(official_image(entry));
        }
    }
    prefixes
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPELLINGS: [&str; 9] = [
        "redis",
        "library/redis",
        "docker.io/redis",
        "docker.io/library/redis",
        "Docker.IO/library/redis",
        "index.docker.io/redis",
        "index.docker.io/library/redis",
        "registry-1.docker.io/library/redis",
        "registry.hub.docker.com/library/redis",
    ];

    #[test]
    fn every_spelling_of_an_official_image_is_covered_by_every_other() {
        let wider = ["docker.io", "index.docker.io/", "docker.io/library", "library"];
        for entry in SPELLINGS.into_iter().chain(wider) {
            for image in SPELLINGS {
                for version in ["", ":7", "@sha256:00", ":7@sha256:00"] {
                    let image = format!("{image}{version}");
                    assert!(is_covered(&image, entry), "{image} by {entry}");
                }
            }
        }
    }

    #[test]
    fn no_spelling_covers_another_image() {
        for entry in SPELLINGS {
            for image in
                ["redis2", "other/redis", "corp.example/redis", "corp.example/library/redis"]
            {
                assert!(!is_covered(image, entry), "{image} by {entry}");
            }
        }
    }

    #[test]
    fn an_account_needs_its_host_or_a_repository() {
        for entry in ["docker.io/team", "index.docker.io/team", "team/app"] {
            assert!(is_covered("team/app:1", entry), "{entry}");
            assert!(is_covered("index.docker.io/team/app:1", entry), "{entry}");
        }
        assert!(!is_covered("team/app:1", "team"));
        assert!(!is_covered("docker.io/team/app:1", "docker.io/library"));
    }

    #[test]
    fn an_entry_with_a_tag_covers_only_that_tag() {
        assert!(is_covered("docker.io/redis:7", "redis:7"));
        assert!(is_covered("redis", "docker.io/library/redis:latest"));
        assert!(!is_covered("redis:70", "redis:7"));
    }

    #[test]
    fn other_hosts_are_not_taken_for_docker_hub() {
        for image in ["localhost/app", "registry:5000/app", "Registry/app", "docker.io.example/app"]
        {
            assert!(!is_covered(image, "docker.io"), "{image}");
            assert!(is_covered(image, image.trim_end_matches("/app")), "{image}");
        }
    }
}
