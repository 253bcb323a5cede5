//! Compiles in a child process, which can be killed when a component takes too long or too much.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wait_timeout::ChildExt;
use wasmtime::{Config, Engine};

use crate::{Limits, LoadError, printable};

/// The subcommand that must call [`compile_in_this_process`] with its two arguments.
pub const COMPILE_COMMAND: &str = "compile-plugin";

/// The same in the child and the parent, or the code would not load.
pub(crate) fn engine() -> io::Result<Engine> {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(true)
        .max_wasm_stack(Limits::STACK_BYTES)
        // Both would only add to each plugin's memory. A backtrace names functions without them.
        .generate_address_map(false)
        .native_unwind_info(false)
        .relaxed_simd_deterministic(true)
        .wasm_memory64(false);
    Engine::new(&config).map_err(|error| io::Error::other(format!("{error:#}")))
}

/// The child's side: a component on standard input, compiled code on standard output.
pub fn compile_in_this_process(memory_bytes: u64, cpu_seconds: u64) -> io::Result<()> {
    // The limit on CPU time ends a child whose parent was killed.
    for (resource, limit) in
        [(Resource::Data, memory_bytes), (Resource::Cpu, cpu_seconds), (Resource::Core, 0)]
    {
        let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    // Scheduling goes on meanwhile, and comes first.
    rustix::process::nice(5)?;
    let mut component = Vec::new();
    io::stdin().read_to_end(&mut component)?;
    let compiled = engine()?.precompile_component(&component);
    let mut output = io::stdout().lock();
    output.write_all(&compiled.map_err(|error| io::Error::other(format!("{error:#}")))?)?;
    output.flush()
}

pub(crate) fn compile(
    program: &Path,
    component: &[u8],
    limits: &Limits,
) -> Result<Vec<u8>, LoadError> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(4);
    let cpu_seconds = (limits.compile_timeout.as_secs() + 1) * threads as u64;
    let mut child = Command::new(program)
        .args([COMPILE_COMMAND, &limits.compile_memory_bytes.to_string(), &cpu_seconds.to_string()])
        .env_clear()
        .env("RAYON_NUM_THREADS", threads.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut compiled, mut complaint) = (Vec::new(), Vec::new());
    let status = thread::scope(|scope| {
        // A pipe fails only when the child has died, which its status then reports.
        scope.spawn(|| stdin.map(|mut pipe| pipe.write_all(component)));
        scope.spawn(|| stdout.map(|mut pipe| pipe.read_to_end(&mut compiled)));
        scope.spawn(|| stderr.map(|mut pipe| pipe.read_to_end(&mut complaint)));
        let status = child.wait_timeout(limits.compile_timeout);
        if !matches!(status, Ok(Some(_))) {
            child.kill()?;
            child.wait()?;
        }
        status
    })?;
    match status {
        None => Err(LoadError::CompileTimeout(limits.compile_timeout)),
        Some(status) if status.success() => Ok(compiled),
        Some(status) if status.code() == Some(1) => {
            let complaint = String::from_utf8_lossy(&complaint);
            Err(LoadError::Compile(printable(complaint.trim_start_matches("error: "))))
        }
        Some(status) => Err(LoadError::Compile(format!(
            "the compiler stopped ({status}), as it does past {} MiB of memory",
            limits.compile_memory_bytes >> 20
        ))),
    }
}
