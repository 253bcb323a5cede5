//! Runs plugins so that they can harm nothing and always give the same answer.
//!
//! A plugin is compiled in a child process, linked against a WASI that has no outside world, and
//! called under limits on fuel, time, memory, stack, output and the size of its answer.

mod cache;
mod compiler;
pub mod contract;
mod digest;
mod failure;
mod instance;
mod limits;
mod log;
mod native;
mod plugin;
mod sandbox;
mod store;
mod versions;
mod wasi;

pub use compiler::{COMPILE_COMMAND, compile_in_this_process};
pub use digest::sha256_hex;
pub use failure::{Failure, LoadError, printable};
pub use instance::Instance;
pub use limits::{Cost, Limits};
pub use native::NativePlugin;
pub use plugin::{Hook, Plugin};
pub use sandbox::Sandbox;
pub use store::PluginStore;
