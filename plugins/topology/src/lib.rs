//! Keeps a gang within the fewest zones, racks or other domains that node labels name.
//!
//! At each level it takes the tightest domain that holds all that is left, or else the roomiest,
//! so that large domains stay whole for large gangs.

mod room;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use berth_sdk::{Assignment, Context, Member, Needs, Nodes, PlaceGroup, Plugin, Refusal};
use room::{Room, Shape};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Topology {
    /// The whole gang has one value of each of these labels.
    required: Vec<String>,
    /// Then as few values of these as it can, widest first.
    preferred: Vec<String>,
}

impl Plugin for Topology {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        let labels = settings.needs().node_labels;
        if labels.iter().any(|key| key.is_empty() || key.contains(['*', ' ', ',', '='])) {
            Err("write each label's key by itself, as in topology.kubernetes.io/zone".into())
        } else if BTreeSet::from_iter(&labels).len() < labels.len() || labels.len() > 8 {
            Err("list at most 8 labels, and each once".into())
        } else {
            Ok(settings)
        }
    }

    fn needs(&self) -> Needs {
        Needs { node_labels: [&self.required[..], &self.preferred].concat(), ..Needs::default() }
    }
}

/// A gang's way into some rooms.
#[derive(Clone)]
struct Packing<'a> {
    shapes: &'a [Shape<'a>],
    left: Vec<usize>,
    /// The node of each pod of each shape.
    nodes: Vec<Vec<u32>>,
    /// How many domains it newly uses at each level, with single nodes last.
    opened: Vec<usize>,
}

impl Packing<'_> {
    fn is_done(&self) -> bool {
        self.left.iter().all(|left| *left == 0)
    }

    /// How many pods of these shapes the rooms take, if there are this many of each.
    fn count(&self, rooms: &[Room], mut left: Vec<usize>) -> usize {
        let mut taken = 0;
        rooms.iter().for_each(|room| room.take(self.shapes, &mut left, |_| taken += 1));
        taken
    }

    /// Of the domains that take all that is left, the one with the fewest parts and the least to spare.
    fn best_of<'r>(
        &self,
        domains: impl Iterator<Item = &'r [Room<'r>]>,
        level: usize,
    ) -> Option<Self> {
        let wanted: usize = self.left.iter().sum();
        let whole = domains
            .filter(|rooms| self.count(rooms, self.left.clone()) == wanted)
            .filter_map(|rooms| {
                let mut tried = self.clone();
                tried.enter(rooms, level);
                let spare = self.count(rooms, vec![usize::MAX; self.left.len()]);
                tried.is_done().then_some((tried, spare))
            });
        whole.min_by(|a, b| (&a.0.opened, a.1).cmp(&(&b.0.opened, b.1))).map(|(best, _)| best)
    }

    /// Puts what fits into one domain of this level.
    fn enter(&mut self, rooms: &[Room], level: usize) {
        self.opened[level] += usize::from(!rooms.iter().any(|room| room.is_used));
        if level + 1 < self.opened.len() {
            return self.spread_over(rooms, level + 1);
        }
        rooms[0]
            .take(self.shapes, &mut self.left, |shape| self.nodes[shape].push(rooms[0].node.id));
    }

    fn spread_over(&mut self, rooms: &[Room], level: usize) {
        // A node without the label is a domain by itself, as each is at the last level.
        let together = |a: &Room, b: &Room| {
            a.path.get(level).is_some_and(|own| own.is_some() && *own == b.path[level])
        };
        let mut domains: Vec<(usize, &[Room])> = rooms
            .chunk_by(together)
            .map(|each| (self.count(each, self.left.clone()), each))
            .collect();
        domains.retain(|(takes, _)| *takes > 0);
        domains
            .sort_by_key(|(takes, each)| (!each.iter().any(|room| room.is_used), Reverse(*takes)));
        for (at, (takes, domain)) in domains.iter().enumerate() {
            let could_finish = *takes >= self.left.iter().sum();
            match could_finish
                .then(|| self.best_of(domains[at..].iter().map(|(_, each)| *each), level))
                .flatten()
            {
                Some(done) => *self = done,
                None => self.enter(domain, level),
            }
            if self.is_done() {
                return;
            }
        }
    }
}

impl PlaceGroup for Topology {
    fn place_group(
        &self,
        _: &Context,
        members: &[Member],
        placed: &[Assignment],
        nodes: &Nodes,
    ) -> Result<Vec<u32>, Refusal> {
        let is_alike = |a: &Member, b: &Member| {
            (&a.pod.requests, a.pod.gpus, a.stays_apart, &a.candidates)
                == (&b.pod.requests, b.pod.gpus, b.stays_apart, &b.candidates)
        };
        let shapes: Vec<Shape> = members.chunk_by(is_alike).collect();
        let (labels, required) = (self.needs().node_labels, self.required.len());
        let used = BTreeSet::from_iter(placed.iter().map(|each| each.node));
        let rooms = nodes.iter().map(|node| Room {
            node,
            path: labels.iter().map(|key| node.label(key)).collect(),
            is_used: used.contains(&node.id),
        });
        let mut rooms: Vec<Room> =
            rooms.filter(|room| room.path[..required].iter().all(Option::is_some)).collect();
        rooms.sort_by(|a, b| (&a.path, &a.node.name).cmp(&(&b.path, &b.node.name)));
        let has_home = rooms.iter().any(|room| room.is_used);
        let allowed = rooms
            .chunk_by(|a, b| a.path[..required] == b.path[..required])
            .filter(|each| !has_home || each.iter().any(|room| room.is_used));

        // Level 0 is the required domain, so the preferred labels count from 1.
        let allowed: Vec<Vec<Room>> = allowed
            .map(|each| {
                each.iter()
                    .map(|room| Room {
                        path: [&[None], &room.path[required..]].concat(),
                        ..room.clone()
                    })
                    .collect()
            })
            .collect();
        let start = Packing {
            shapes: &shapes,
            left: shapes.iter().map(|alike| alike.len()).collect(),
            nodes: vec![Vec::new(); shapes.len()],
            opened: vec![0; self.preferred.len() + 2],
        };
        start
            .best_of(allowed.iter().map(Vec::as_slice), 0)
            .map(|done| done.nodes.concat())
            .ok_or_else(|| {
                let reason = match (required, has_home) {
                    (0, _) => "its pods do not fit together".into(),
                    _ if rooms.is_empty() => {
                        format!("no node is labelled with {}", self.required.join(" and "))
                    }
                    (_, false) => format!(
                        "no one {} has room for all of its pods",
                        self.required.join(" and ")
                    ),
                    (_, true) => format!(
                        "the {} of its running pods has no room",
                        self.required.join(" and ")
                    ),
                };
                Refusal { reason, retry_at: None }
            })
    }
}

berth_sdk::export!(Topology: PlaceGroup);

#[cfg(test)]
mod tests {
    use berth_sdk::{Node, Pod};

    use super::*;

    /// Each node's name is its zone, its rack and more, and it has this many free cores.
    const NODES: [(&str, u64); 8] = [
        ("a1x", 4),
        ("a1y", 4),
        ("a2x", 2),
        ("a3x", 3),
        ("a3y", 3),
        ("b4x", 5),
        ("b5x", 5),
        ("b6x", 5),
    ];

    /// The nodes that pods of these many cores get.
    fn plan(
        settings: &str,
        cores: &[u64],
        placed: &[u32],
        stays_apart: bool,
    ) -> Result<String, String> {
        let node = |(name, cores): (&str, u64)| {
            let labels =
                vec![("rack".into(), name[1..2].into()), ("zone".into(), name[..1].into())];
            Node { labels, ..Node::new(name, 1000 * cores, 1, 0) }
        };
        let member = |cores: &u64| Member {
            pod: Pod::new(1000 * cores, 0),
            candidates: (0..8).collect(),
            stays_apart,
        };
        let placed = Vec::from_iter(placed.iter().map(|node| Assignment {
            pod: Pod::new(0, 0),
            node: *node,
            gpus: 0,
        }));
        let members = Vec::from_iter(cores.iter().map(member));
        let result = Topology::from_json(settings).unwrap().place_group(
            &Context { time: 0, seed: 0 },
            &members,
            &placed,
            &NODES.map(node).into_iter().collect(),
        );
        let mut ids = result.map_err(|refusal| refusal.reason)?;
        for (id, (_, free)) in (0..).zip(NODES) {
            assert!(
                ids.iter()
                    .zip(cores)
                    .filter(|(on, _)| **on == id)
                    .map(|(_, cores)| cores)
                    .sum::<u64>()
                    <= free
            );
        }
        assert_eq!(ids.len(), cores.len());
        ids.sort();
        ids.dedup();
        Ok(Vec::from_iter(ids.into_iter().map(|id| NODES[id as usize].0)).join(" "))
    }

    #[test]
    fn it_takes_the_fewest_and_then_the_tightest_domains() {
        let both =
            |cores: &[u64]| plan(r#"{"preferred": ["zone", "rack"]}"#, cores, &[], false).unwrap();
        assert_eq!(both(&[1; 6]), "a3x a3y");
        assert_eq!(both(&[1; 7]), "a1x a1y");
        assert_eq!(both(&[1; 10]), "b4x b5x");
        assert_eq!(both(&[1; 18]), "a1x a1y a2x a3x a3y b4x");
        assert_eq!(both(&[3, 3, 1]), "a1x a1y");
    }

    #[test]
    fn a_required_domain_is_never_left() {
        let zone = r#"{"required": ["zone"]}"#;
        assert_eq!(
            plan(zone, &[1; 17], &[], false).unwrap_err(),
            "no one zone has room for all of its pods"
        );
        assert_eq!(
            plan(r#"{"required": ["zoen"]}"#, &[1], &[], false).unwrap_err(),
            "no node is labelled with zoen"
        );
        assert_eq!(plan(zone, &[1; 4], &[], true).unwrap(), "a1x a1y a2x a3x");
        assert_eq!(
            plan(zone, &[5], &[0], false).unwrap_err(),
            "the zone of its running pods has no room"
        );
        assert!(plan(r#"{"required": ["row"]}"#, &[1], &[], false).is_err());
    }

    #[test]
    fn a_later_member_joins_the_others() {
        assert_eq!(plan(r#"{"preferred": ["rack"]}"#, &[2], &[1], false).unwrap(), "a1y");
    }
}
