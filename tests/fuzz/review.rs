//! What the API server sends: reviews, and the objects of a watch.
#![no_main]

use berth_admission::webhook::{Phase, Review};
use berth_objects::{LivePod, NamespaceLimits, PodGroupApi, live_node};
use berth_task_kinds::task::Task;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(Review { subject: Some(pod), .. }) = Review::parse(Phase::Validate, body) {
        pod.view.to_engine(String::new(), 0);
    }
    if let Ok(object) = &serde_json::from_slice(body) {
        _ = (LivePod::parse(object), live_node(object), Task::parse(object));
        _ = (PodGroupApi::ALL.map(|api| api.parse(object)), NamespaceLimits::parse(object));
    }
});
