//! Picks the cheapest shape that has room, or the smallest for a Task that names no TOPS.

use berth_sdk::{Choose, Context, Json, NoSettings, Offer, Plugin, Question, Refusal, ranked};

pub struct Accelerator;

impl Plugin for Accelerator {
    type Settings = NoSettings;

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }
}

impl Choose for Accelerator {
    fn choose(
        &self,
        _: &Context,
        question: Question,
        task: &Json,
        offers: &[Offer],
    ) -> Result<Vec<u32>, Refusal> {
        Ok(ranked(offers, |offer| {
            let tops = offer.figure("tops");
            // A Task that asks for nothing should wait, and not be given more.
            let size = tops.filter(|_| task["spec"]["tops"].is_null());
            (question == Question::Shape).then(|| {
                (offer.is_too_small(task), size, offer.is_full(task), offer.figure("price"), tops)
            })
        }))
    }
}

berth_sdk::export!(Accelerator: Choose);
