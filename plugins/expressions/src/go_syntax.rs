//! Rewrites a regular expression of Go's so that Rust's engines read it as Go does.
//!
//! Go takes a mark for itself wherever it can mean nothing else, as in `\${a}` or `[\w-.]`. Rust
//! refuses those, and gives meanings to others, such as `\<` and `[a&&b]`.

use std::str::Chars;

pub(crate) fn translate(source: &str) -> String {
    let mut rest = source.chars();
    let mut translated = String::new();
    while let Some(letter) = rest.next() {
        match letter {
            '\\' if rest.as_str().starts_with('Q') => {
                let after = &rest.as_str()[1..];
                let (quoted, after) = after.split_once("\\E").unwrap_or((after, ""));
                translated.extend(quoted.chars().map(literal));
                rest = after.chars();
            }
            '\\' => translated += &escape(&mut rest).0,
            '[' => translated += &class(&mut rest),
            '{' if !begins_a_count(rest.as_str()) => translated += "\\{",
            _ => translated.push(letter),
        }
    }
    translated
}

fn literal(letter: char) -> String {
    regex_lite::escape(letter.encode_utf8(&mut [0; 4]))
}

/// Whether a brace before this text is one of `{2}`, `{2,}` and `{2,5}`.
fn begins_a_count(text: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let after_least = text.trim_start_matches(is_digit);
    let after_most =
        after_least.strip_prefix(',').unwrap_or(after_least).trim_start_matches(is_digit);
    after_least.len() < text.len() && after_most.starts_with('}')
}

/// Reads what follows a backslash. Also says whether that stands for one character.
fn escape(rest: &mut Chars) -> (String, bool) {
    match rest.next() {
        Some(letter @ ('p' | 'P' | 'x')) => {
            let text = rest.as_str();
            let length = match letter {
                _ if text.starts_with('{') => text.find('}').map_or(text.len(), |end| end + 1),
                'x' => 2,
                _ => 1,
            };
            let (name, after) = text.split_at_checked(length).unwrap_or((text, ""));
            *rest = after.chars();
            (format!("\\{letter}{name}"), letter == 'x')
        }
        Some(letter @ ('d' | 'D' | 'w' | 'W' | 's' | 'S')) => (format!("\\{letter}"), false),
        Some(mark) if mark.is_ascii_punctuation() => (literal(mark), true),
        Some(letter) => (format!("\\{letter}"), true),
        None => ("\\".into(), true),
    }
}

/// Reads what follows an opening bracket, up to the closing one.
fn class(rest: &mut Chars) -> String {
    let mut translated = String::from('[');
    if rest.as_str().starts_with('^') {
        translated.extend(rest.next());
    }
    let mut is_first = true;
    while is_first || !rest.as_str().starts_with(']') {
        is_first = false;
        let Some((item, is_one_character)) = class_item(rest) else { return translated };
        translated += &item;
        if is_one_character && rest.as_str().starts_with('-') && !rest.as_str().starts_with("-]") {
            translated.extend(rest.next());
            translated.extend(class_item(rest).map(|(last, _)| last));
        }
    }
    translated.extend(rest.next());
    translated
}

fn class_item(rest: &mut Chars) -> Option<(String, bool)> {
    if let Some(text) = rest.as_str().strip_prefix("[:") {
        let after_name =
            text.trim_start_matches(|own: char| own == '^' || own.is_ascii_lowercase());
        if let Some(after) = after_name.strip_prefix(":]") {
            *rest = after.chars();
            return Some((format!("[:{}", &text[..text.len() - after.len()]), false));
        }
    }
    Some(match rest.next()? {
        '\\' => escape(rest),
        letter => (literal(letter), true),
    })
}

/// For the full engine, whose classes would otherwise cover Unicode. It takes a translated pattern.
pub(crate) fn with_ascii_classes(translated: &str) -> String {
    let mut rest = translated.chars();
    let mut narrowed = String::new();
    while let Some(letter) = rest.next() {
        if letter != '\\' {
            narrowed.push(letter);
            continue;
        }
        match rest.next() {
            Some('d') => narrowed += "[[:digit:]]",
            Some('D') => narrowed += "[[:^digit:]]",
            Some('w') => narrowed += "[[:word:]]",
            Some('W') => narrowed += "[[:^word:]]",
            Some('s') => narrowed += "[[:space:]]",
            Some('S') => narrowed += "[[:^space:]]",
            Some(boundary @ ('b' | 'B')) => narrowed += &format!("(?-u:\\{boundary})"),
            other => narrowed.extend(['\\'].into_iter().chain(other)),
        }
    }
    narrowed
}
