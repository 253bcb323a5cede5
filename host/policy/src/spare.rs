//! Makes the instance for a policy's next call ahead of it, and frees the last one afterwards.
//!
//! Each call still gets an instance that no other has seen. Only the time is moved.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, LazyLock, Weak};

use berth_sandbox::Instance;

use crate::active::Loaded;

/// When it is further behind than this, callers do the work themselves.
const MAX_WAITING: usize = 16;

static USED: LazyLock<SyncSender<(Instance, Weak<Loaded>)>> = LazyLock::new(|| {
    let (sender, used) = sync_channel::<(Instance, Weak<Loaded>)>(MAX_WAITING);
    let work = move || {
        // It would otherwise take a core from the very request that it has just served.
        rustix::process::nice(19).ok();
        for (instance, loaded) in used {
            drop(instance);
            if let Some(loaded) = loaded.upgrade().filter(|own| own.spare.lock().is_none()) {
                let fresh = loaded.fresh_instance().ok();
                *loaded.spare.lock() = fresh;
            }
        }
    };
    std::thread::Builder::new().name("spares".into()).spawn(work).ok();
    sender
});

pub(crate) fn replace(used: Instance, loaded: &Arc<Loaded>) {
    USED.try_send((used, Arc::downgrade(loaded))).ok();
}
