//! Reads the result that a rank has written.

use berth_objects::check_depth;
use serde_json::{Value, json};

/// Python writes these for the numbers that JSON lacks.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
/// How deep a result stands in a status, and that in a list.
const LEVELS_AROUND: usize = 8;

pub(crate) fn parse(message: &str) -> Option<Value> {
    let result: Value = serde_json::from_str(&quote_what_is_not_finite(message)).ok()?;
    let embedded = (0..LEVELS_AROUND).fold(result.clone(), |inner, _| json!([inner]));
    Some(result).filter(|own| !own.is_null() && check_depth(&embedded).is_ok())
}

/// A loss that has diverged is the very thing that its owner wants to see.
fn quote_what_is_not_finite(text: &str) -> String {
    let (mut quoted, mut rest) = (String::new(), text);
    let (mut is_in_string, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        if !is_in_string && let Some(word) = NOT_FINITE.iter().find(|own| rest.starts_with(**own)) {
            quoted += &format!("\"{word}\"");
            rest = &rest[word.len()..];
            continue;
        }
        is_in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_numbers_become_text_and_text_stays_as_it_is() {
        let written = r#"{"loss": NaN, "all": [-Infinity, Infinity, 1], "a\"NaN\\": "é NaN"}"#;
        let expected =
            json!({"loss": "NaN", "all": ["-Infinity", "Infinity", 1], "a\"NaN\\": "é NaN"});
        assert_eq!(parse(written), Some(expected));
        assert_eq!(["NaNs", "null", "{loss: 1}"].map(parse), [None, None, None]);
    }
}
