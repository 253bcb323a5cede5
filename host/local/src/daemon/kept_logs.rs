//! Keeps the log of a Task's rank when its pod's folder goes.

use std::fs::File;
use std::io;
use std::time::Duration;

use berth_logs::BETWEEN_PRUNINGS;
use berth_objects::Time;
use berth_objects::json::text;
use berth_server::ObjectName;
use berth_tasks::log_key;

use super::Shared;

pub(super) fn keep(shared: &Shared, pod: &ObjectName) {
    let object = shared.state.lock().pods.get(pod).map(|record| record.object());
    let Some((object, (job, id))) = object.as_ref().zip(object.as_ref().and_then(log_key)) else {
        return;
    };
    let container = text(&object["spec"]["containers"][0]["name"]);
    // A rank's containers are never restarted.
    let path = shared.folder(&text(&object["metadata"]["uid"])).log(&container, 0);
    match File::open(path).and_then(|mut log| shared.log_store.keep(&job, id, &mut log)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("cannot keep the log of {pod}: {error}");
        }
        _ => {}
    }
}

pub(super) fn prune_now_and_then(shared: &Shared) {
    let max_age = Duration::from_millis(shared.log_store.retention().max_age_ms);
    while !shared.state.lock().shutting_down {
        if let Err(error) = shared.log_store.prune(Time(crate::now())) {
            tracing::warn!("cannot remove old logs: {error}");
        }
        std::thread::sleep(BETWEEN_PRUNINGS.min(max_age));
    }
}
