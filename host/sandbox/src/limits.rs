//! What a plugin may use.

use std::time::Duration;

use wasmtime::ResourceLimiter;

use crate::Failure;

#[derive(Clone, Debug)]
pub struct Limits {
    /// For one call; about one unit an instruction.
    pub fuel: u64,
    /// Added for each node that a call carries.
    pub fuel_per_node: u64,
    /// A backstop for work that fuel does not measure.
    pub timeout: Duration,
    /// All of an instance's memories together.
    pub memory_bytes: usize,
    pub answer_bytes: usize,
    pub compile_timeout: Duration,
    pub compile_memory_bytes: u64,
}

impl Limits {
    pub const PLUGIN_BYTES: usize = 32 << 20;
    pub(crate) const STACK_BYTES: usize = 512 << 10;
    pub(crate) const HANDLES: usize = 1000;
    const TABLE_ELEMENTS: usize = 1_000_000;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            fuel: 200_000_000,
            fuel_per_node: 200_000,
            timeout: Duration::from_secs(5),
            memory_bytes: 128 << 20,
            answer_bytes: 4 << 20,
            compile_timeout: Duration::from_secs(120),
            compile_memory_bytes: 2 << 30,
        }
    }
}

/// What one call took.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub call: &'static str,
    pub time: Duration,
    pub fuel: u64,
    pub fuel_limit: u64,
    /// Of the instance, afterwards.
    pub memory_bytes: usize,
}

/// Counts over all memories and tables, where wasmtime's own limiter counts each alone.
pub(crate) struct Allowance {
    memory_limit: usize,
    pub memory_bytes: usize,
    table_elements: usize,
}

impl Allowance {
    pub fn new(limits: &Limits) -> Self {
        Self { memory_limit: limits.memory_bytes, memory_bytes: 0, table_elements: 0 }
    }
}

fn grow(total: &mut usize, by: usize, limit: usize, failure: Failure) -> wasmtime::Result<bool> {
    *total = total.saturating_add(by);
    if *total > limit { Err(failure.into()) } else { Ok(true) }
}

impl ResourceLimiter for Allowance {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let failure = Failure::OutOfMemory { limit_mib: self.memory_limit >> 20 };
        grow(&mut self.memory_bytes, to.saturating_sub(from), self.memory_limit, failure)
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let limit = Limits::TABLE_ELEMENTS;
        grow(
            &mut self.table_elements,
            to.saturating_sub(from),
            limit,
            Failure::TablesFull { limit },
        )
    }

    fn instances(&self) -> usize {
        200
    }

    fn tables(&self) -> usize {
        32
    }

    fn memories(&self) -> usize {
        4
    }
}
