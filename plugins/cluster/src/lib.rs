//! Picks a member cluster by room, the datasets that it holds, its price and its free cards.

use std::cmp::Reverse;

use berth_sdk::{Choose, Context, Json, NoSettings, Offer, Plugin, Question, Refusal, ranked};

pub struct Cluster;

impl Plugin for Cluster {
    type Settings = NoSettings;

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }
}

impl Choose for Cluster {
    fn choose(
        &self,
        _: &Context,
        question: Question,
        task: &Json,
        offers: &[Offer],
    ) -> Result<Vec<u32>, Refusal> {
        // Every offer has `spec.dataset`. These are only wished for.
        let wished = task["spec"]["template"]["metadata"]["annotations"]["berth.dev/datasets"]
            .as_str()
            .unwrap_or_default();
        Ok(ranked(offers, |offer| {
            let held = wished
                .split(|c: char| c == ',' || c == ';' || c.is_whitespace())
                .filter_map(|name| offer.label(&format!("dataset/{name}")));
            (question == Question::Cluster).then(|| {
                (
                    offer.is_too_small(task),
                    offer.is_full(task),
                    Reverse(held.count()),
                    offer.figure("price"),
                    Reverse(offer.figure("freeCards")),
                )
            })
        }))
    }
}

berth_sdk::export!(Cluster: Choose);
