use berth_sdk::{Needs, NoSettings, Node, Place, Plugin, Pod, Score};

pub struct Zones;

impl Plugin for Zones {
    type Settings = NoSettings;

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    // A plugin sees only the node labels that it names.
    fn needs(&self) -> Needs {
        Needs { node_labels: vec!["zone".into()], ..Needs::default() }
    }
}

impl Place for Zones {
    fn score(&self, pod: &Pod, node: &Node) -> Score {
        match pod.label("zone") {
            Some(zone) if node.label("zone") != Some(zone) => Score::refuse("in another zone"),
            _ => Score::of(100.0 / f64::from(node.pods + 1)),
        }
    }
}

berth_sdk::export!(Zones: Place);

#[test]
fn a_node_with_more_pods_scores_less() {
    let busy = Node { pods: 3, ..Node::new("a", 4000, 8 << 30, 0) };
    assert_eq!(Zones.score(&Pod::new(500, 0), &busy), Score::of(25.0));
}
