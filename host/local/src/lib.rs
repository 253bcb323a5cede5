//! Local mode: this machine is the node, SQLite holds the state, and pods run as processes.
//!
//! `daemon` decides and keeps records. `run` carries a pod out, in a supervisor process of its own
//! that outlives a crash of the daemon.

mod daemon;
mod data_dir;
mod gpus;
mod machine;
mod run;
mod store;

use berth_policy::now;

pub use daemon::{Config, Daemon};
pub use data_dir::DataDir;
pub use machine::Machine;
pub use run::{SUPERVISE_COMMAND, TAKE_TERMINAL_COMMAND, supervise, take_terminal};
