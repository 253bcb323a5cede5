//! Local mode: this machine is the node, SQLite holds the state, and pods run as processes.
//!
//! `daemon` decides and keeps records. `run` carries a pod out, in a supervisor process of its own
//! that outlives a crash of the daemon.

mod daemon;
mod data_dir;
mod machine;
mod run;
mod store;

use std::time::{SystemTime, UNIX_EPOCH};

use berth_engine::Timestamp;

pub use daemon::{Config, Daemon};
pub use data_dir::DataDir;
pub use machine::Machine;
pub use run::{SUPERVISE_COMMAND, supervise};

fn now() -> Timestamp {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
