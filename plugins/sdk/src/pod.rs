//! Conveniences on the contract's pod and resource records.

use crate::records::{ENDS_BY_KEY, RANK_KEY, ROLE_KEY, TIME_LIMIT_KEY, USER_KEY, put, put_number};
use crate::{Amount, GpuDemand, Pod, Resident, Resources};

impl Pod {
    /// A pod with these requests, for tests.
    pub fn new(cpu_milli: u64, memory_bytes: u64) -> Self {
        Self {
            uid: "test".into(),
            namespace: "default".into(),
            name: "test".into(),
            workload: "Pod/test".into(),
            tenant: "default".into(),
            labels: Vec::new(),
            annotations: Vec::new(),
            priority: 0,
            requests: Resources { cpu_milli, memory_bytes, other: Vec::new() },
            gpus: GpuDemand { count: 0, milli_each: 0 },
            node_terms: Vec::new(),
            gang: String::new(),
            gang_size: 1,
        }
    }

    /// The same pod with GPUs, for tests.
    pub fn with_gpus(self, count: u32, milli_each: u16) -> Self {
        Self { gpus: GpuDemand { count, milli_each }, ..self }
    }

    /// The same pod with a role and a rank, for tests.
    pub fn with_role(mut self, role: &str, rank: Option<u32>) -> Self {
        put(&mut self.annotations, ROLE_KEY, role);
        put_number(&mut self.annotations, RANK_KEY, rank.map(u64::from));
        self
    }

    /// The same pod with a user, for tests.
    pub fn with_user(mut self, user: &str) -> Self {
        put(&mut self.annotations, USER_KEY, user);
        self
    }

    /// The same pod with a time limit, for tests.
    pub fn with_time_limit_ms(mut self, limit: Option<u64>) -> Self {
        put_number(&mut self.annotations, TIME_LIMIT_KEY, limit);
        self
    }

    /// Who asked for it. Empty if the host has not verified that.
    pub fn user(&self) -> &str {
        self.annotation(USER_KEY).unwrap_or_default()
    }

    /// How long it may run: the least of its own limits and its tenant's.
    pub fn time_limit_ms(&self) -> Option<u64> {
        self.annotation(TIME_LIMIT_KEY)?.parse().ok()
    }

    /// Its role in its gang, such as `worker`, whether written or inferred. Empty without one.
    pub fn role(&self) -> &str {
        self.annotation(ROLE_KEY).unwrap_or_default()
    }

    /// Its number from 0, if it has one: within its role, or in a Task among all its pods.
    pub fn rank(&self) -> Option<u32> {
        self.annotation(RANK_KEY)?.parse().ok()
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        crate::find(&self.labels, key)
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        crate::find(&self.annotations, key)
    }

    /// Thousandths of a GPU on all its devices together.
    #[inline]
    pub fn gpu_milli(&self) -> u64 {
        u64::from(self.gpus.count) * u64::from(self.gpus.milli_each)
    }
}

impl Resident {
    /// As [`Pod::role`].
    pub fn role(&self) -> &str {
        crate::find(&self.labels, ROLE_KEY).unwrap_or_default()
    }

    /// When its time limit runs out, in Unix milliseconds.
    pub fn ends_by(&self) -> Option<u64> {
        crate::find(&self.labels, ENDS_BY_KEY)?.parse().ok()
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Resources {
    fn default() -> Self {
        Self { cpu_milli: 0, memory_bytes: 0, other: Vec::new() }
    }
}

impl Resources {
    /// The amount of a resource by its Kubernetes name; millicores for `cpu`.
    pub fn get(&self, resource: &str) -> u64 {
        match resource {
            "cpu" => self.cpu_milli,
            "memory" => self.memory_bytes,
            _ => crate::amount_of(&self.other, resource).unwrap_or(0),
        }
    }

    /// Adds other amounts to these.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    pub(crate) fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.cpu_milli = operation(self.cpu_milli, other.cpu_milli);
        self.memory_bytes = operation(self.memory_bytes, other.memory_bytes);
        for Amount { name, value } in &other.other {
            match self.other.binary_search_by(|own| own.name.cmp(name)) {
                Ok(at) => self.other[at].value = operation(self.other[at].value, *value),
                Err(at) => {
                    self.other
                        .insert(at, Amount { name: name.clone(), value: operation(0, *value) });
                }
            }
        }
    }
}
