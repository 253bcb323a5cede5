//! Which mirror an image comes from.
//!
//! Every rewritten name lies in a mirror, and a name in a mirror is never rewritten. So a second
//! call changes nothing, even where a mirror lies under a mirrored registry.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_sdk::Image;

use crate::location::Location;

struct Rule {
    source: Location,
    mirror: Location,
}

/// The rule with the longest source is first.
pub struct Rules(Vec<Rule>);

impl Rules {
    pub fn new(registries: &BTreeMap<String, String>) -> Result<Self, String> {
        if registries.is_empty() {
            return Err("name at least one, like {docker.io: mirror.example/hub}".into());
        }
        let mut rules: Vec<Rule> = Vec::new();
        for (source, mirror) in registries {
            let source = Location::parse(source)?;
            let mirror = Location::parse(mirror)
                .map_err(|problem| format!("in the mirror of {source}, {problem}"))?;
            if rules.iter().any(|rule| rule.source == source) {
                return Err(format!("two keys are spellings of {source}; keep one"));
            }
            rules.push(Rule { source, mirror });
        }
        check_for_chains(&rules)?;
        rules.sort_by_key(|rule| Reverse(rule.source.as_str().len()));
        Ok(Self(rules))
    }

    /// The image's name in its mirror, or `None` if it stays as it is.
    pub fn rewrite(&self, written: &str) -> Option<String> {
        // Some operators fill in an image that is left blank.
        if written.trim().is_empty() {
            return None;
        }
        let image = Image::parse(written);
        let name = name_of(&image);
        if self.0.iter().any(|rule| rule.mirror.contains(&name)) {
            return None;
        }
        let (rule, rest) =
            self.0.iter().find_map(|rule| Some((rule, rule.source.rest_of(&name)?)))?;
        let moved = Image::parse(&format!("{}{rest}", rule.mirror));
        // A bare host, or an account on Docker Hub, would be read as the name of an official image.
        if !rule.mirror.contains(&name_of(&moved)) {
            return None;
        }
        Some(Image { tag: image.tag, digest: image.digest, ..moved }.to_string())
    }
}

fn name_of(image: &Image) -> String {
    format!("{}/{}", image.registry, image.repository)
}

/// A source inside a mirror asks for a second rewrite of what a first has produced.
fn check_for_chains(rules: &[Rule]) -> Result<(), String> {
    for first in rules {
        if let Some(second) = rules.iter().find(|rule| first.mirror.contains(rule.source.as_str()))
        {
            return Err(format!(
                "{} goes to {}, where the key {} would move its images again; \
                 give each key its final mirror, and list no key inside a mirror",
                first.source, first.mirror, second.source
            ));
        }
    }
    Ok(())
}
