//! A selector, which is parsed once however many claims have it.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use berth_expressions::{Expression, Scope};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Description;

/// Kubernetes' own limit.
const MAX_BYTES: usize = 10 << 10;
/// The most steps for one device. A selector with a dozen comparisons takes about a hundred.
const MAX_COST: usize = 2000;
/// Of making the variable `device`.
const COST_OF_A_DEVICE: usize = 50;

/// The selectors that exist, by their text.
static KNOWN: LazyLock<Mutex<HashMap<String, Weak<Program>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Deserialize, Serialize)]
#[serde(from = "String", into = "String")]
pub struct DeviceSelector(Arc<Program>);

pub struct Verdict {
    pub matches: Result<bool, String>,
    /// In steps, which are the same on every machine.
    pub cost: usize,
}

struct Program {
    source: String,
    parsed: OnceLock<Result<Expression, String>>,
}

impl From<String> for DeviceSelector {
    fn from(source: String) -> Self {
        let mut known = KNOWN.lock();
        if let Some(program) = known.get(&source).and_then(Weak::upgrade) {
            return Self(program);
        }
        if known.len() == known.capacity() {
            known.retain(|_, program| program.strong_count() > 0);
        }
        let program = Program { source: source.clone(), parsed: OnceLock::new() };
        let program = Arc::new(program);
        known.insert(source, Arc::downgrade(&program));
        Self(program)
    }
}

impl From<DeviceSelector> for String {
    fn from(selector: DeviceSelector) -> Self {
        selector.0.source.clone()
    }
}

impl DeviceSelector {
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Why it cannot be parsed, if it cannot.
    pub fn syntax_error(&self) -> Option<&str> {
        self.parsed().as_ref().err().map(String::as_str)
    }

    pub fn evaluate(&self, device: &Description) -> Verdict {
        let (outcome, cost) = match (self.parsed(), device.to_value()) {
            (Ok(expression), Ok(device)) => {
                let scope = Scope::new(vec![("device", device)]).with_max_cost(MAX_COST);
                let evaluated = expression.evaluate(&scope);
                (evaluated.outcome, evaluated.cost)
            }
            (Err(error), _) => (Err(error.clone()), 0),
            (_, Err(error)) => (Err(error), 0),
        };
        Verdict {
            matches: outcome.and_then(|value| value.as_bool()),
            cost: COST_OF_A_DEVICE + cost,
        }
    }

    fn parsed(&self) -> &Result<Expression, String> {
        self.0.parsed.get_or_init(|| parse(self.source()))
    }
}

fn parse(source: &str) -> Result<Expression, String> {
    if source.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    Expression::parse(source)
}

/// Selectors with one text are one program.
impl PartialEq for DeviceSelector {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for DeviceSelector {}

impl Hash for DeviceSelector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source().hash(state);
    }
}

impl fmt::Debug for DeviceSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source().fmt(f)
    }
}
