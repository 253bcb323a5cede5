//! Regular expressions, and what they cost.
//!
//! Most go to `regex-lite`, which compiles cheaply and whose `\w` and `\d` are ASCII, as in Go.
//! The full engine takes the rest, if the evaluation can afford it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::evaluation::Evaluation;
use crate::{Dialect, go_syntax};

const MAX_LITE_BYTES: usize = 64 << 10;
const MAX_FULL_BYTES: usize = 10 << 20;
/// About as many states as fit into `MAX_LITE_BYTES`.
const MAX_STATES: usize = 2000;
const MAX_PATTERNS_KEPT: usize = 16;
const COST_OF_A_PATTERN: usize = 100;
const COST_OF_THE_FULL_ENGINE: usize = 100_000;
/// Text up to this length is covered by `COST_OF_A_PATTERN`.
const FREE_TEXT_BYTES: usize = 256;
const STATE_VISITS_FOR_EACH_STEP: usize = 64;

/// The patterns that an expression has compiled. It is always evaluated in the same dialect.
pub(crate) type Patterns = Mutex<HashMap<String, Arc<regex_lite::Regex>>>;

pub(crate) enum Pattern {
    Lite(Arc<regex_lite::Regex>),
    Full(Arc<regex::Regex>),
}

impl Pattern {
    pub fn is_match(&self, text: &str) -> bool {
        match self {
            Self::Lite(regex) => regex.is_match(text),
            Self::Full(regex) => regex.is_match(text),
        }
    }

    pub fn find_all<'a>(&'a self, text: &'a str) -> Box<dyn Iterator<Item = &'a str> + 'a> {
        match self {
            Self::Lite(regex) => Box::new(regex.find_iter(text).map(|found| found.as_str())),
            Self::Full(regex) => Box::new(regex.find_iter(text).map(|found| found.as_str())),
        }
    }
}

impl Evaluation<'_> {
    /// Pays for one search of `text`.
    pub fn pattern(&mut self, source: &str, text: &str) -> Result<Pattern, String> {
        self.spend(COST_OF_A_PATTERN + cost_of_a_search(source, text))?;
        let is_ascii = text.is_ascii() && source.is_ascii();
        let needs_full_engine = match self.dialect() {
            Dialect::Berth => !(is_ascii && has_only_simple_classes(source)),
            Dialect::Kubernetes => {
                !is_ascii && source.contains("(?i") && self.can_afford(COST_OF_THE_FULL_ENGINE)
            }
        };
        if needs_full_engine || self.full_patterns.contains_key(source) {
            return self.full_pattern(source);
        }
        match lite_pattern(self.patterns, source, self.dialect()) {
            Ok(regex) => Ok(Pattern::Lite(regex)),
            Err(_) if self.can_afford(COST_OF_THE_FULL_ENGINE) => self.full_pattern(source),
            Err(error) => Err(format!("the pattern {source:?}: {error}")),
        }
    }

    /// These are large, so they are kept only for one evaluation.
    fn full_pattern(&mut self, source: &str) -> Result<Pattern, String> {
        if let Some(regex) = self.full_patterns.get(source) {
            return Ok(Pattern::Full(regex.clone()));
        }
        // Berth's dialect needs this engine for any text beyond ASCII, and runs only within fuel.
        if self.dialect() == Dialect::Kubernetes {
            self.spend(COST_OF_THE_FULL_ENGINE)?;
        }
        let in_rust_syntax = match self.dialect() {
            Dialect::Berth => source.into(),
            Dialect::Kubernetes => go_syntax::with_ascii_classes(&go_syntax::translate(source)),
        };
        let built = regex::RegexBuilder::new(&in_rust_syntax).size_limit(MAX_FULL_BYTES).build();
        let regex = Arc::new(built.map_err(|error| {
            // The lines before the last draw the pattern with a mark under the fault.
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern {source:?}: {cause}")
        })?);
        self.full_patterns.insert(source.into(), regex.clone());
        Ok(Pattern::Full(regex))
    }
}

fn lite_pattern(
    known: &Patterns,
    source: &str,
    dialect: Dialect,
) -> Result<Arc<regex_lite::Regex>, String> {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(regex) = known.get(source) {
        return Ok(regex.clone());
    }
    let in_rust_syntax = match dialect {
        Dialect::Berth => source.into(),
        Dialect::Kubernetes => go_syntax::translate(source),
    };
    let built = regex_lite::RegexBuilder::new(&in_rust_syntax).size_limit(MAX_LITE_BYTES).build();
    let regex = Arc::new(built.map_err(|error| error.to_string())?);
    if known.len() < MAX_PATTERNS_KEPT {
        known.insert(source.into(), regex.clone());
    }
    Ok(regex)
}

/// Only the full engine has operations on classes, such as `[a-z&&[^x]]`.
fn has_only_simple_classes(source: &str) -> bool {
    !source.contains("&&") && !source.contains("~~") && !source.contains("--[")
}

/// A search may visit each state at each byte, and a count such as `{63}` multiplies the states.
pub(crate) fn cost_of_a_search(source: &str, text: &str) -> usize {
    let mut states = source.len();
    for before_brace in source.split_terminator('}') {
        let mut parts = before_brace.trim_end_matches(',').rsplit(['{', ',']);
        let count = parts.next().and_then(|digits| digits.parse::<usize>().ok());
        states = states.saturating_mul(count.unwrap_or(1).max(1));
    }
    let bytes = text.len().saturating_sub(FREE_TEXT_BYTES);
    bytes.saturating_mul(states.min(MAX_STATES)) / STATE_VISITS_FOR_EACH_STEP
}
