//! Ways into a running pod, for interactive work.

use std::io::{self, Read, Write};

use serde_json::Value;

pub type Input = Box<dyn Write + Send>;
pub type Output = Box<dyn Read + Send>;

pub struct Exec {
    pub container: String,
    pub words: Vec<String>,
    pub has_input: bool,
    pub has_terminal: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct WindowSize {
    pub columns: u16,
    pub rows: u16,
}

/// A command that runs in a pod.
pub struct Session {
    /// Dropping it ends the command's input.
    pub input: Option<Input>,
    pub output: Output,
    /// A terminal has no stream of its own for errors.
    pub errors: Option<Output>,
    pub resize: Box<dyn FnMut(WindowSize) + Send>,
    /// Gives its exit code. Its output must be read meanwhile. An error of the kind
    /// `ConnectionAborted` says that it may still be running.
    pub wait: Box<dyn FnOnce() -> io::Result<i32>>,
}

/// Each call takes a pod as it is stored.
pub trait PodAccess: Send + Sync {
    fn exec(&self, pod: &Value, exec: &Exec) -> io::Result<Session>;

    /// Connects to a port on the pod's own loopback address. Dropping the input ends that direction.
    fn dial(&self, pod: &Value, port: u16) -> io::Result<(Input, Output)>;
}
