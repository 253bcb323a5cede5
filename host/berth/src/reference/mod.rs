//! Generates the pages in `docs/reference` from the code, and checks that they are current.

mod contract;
mod flags;
mod resources;

use std::fs;
use std::path::{Path, PathBuf};

/// `make reference` sets it.
const WRITE_VARIABLE: &str = "BERTH_WRITE_REFERENCE";

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// On one line, and with no character that Markdown would read as markup outside a code span.
fn prose(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|");
    let escaped = line.split('`').enumerate().map(|(at, part)| {
        if at % 2 == 0 { part.replace('<', "&lt;").replace('*', "\\*") } else { part.into() }
    });
    Vec::from_iter(escaped).join("`")
}

fn code(text: &str) -> String {
    format!("`{}`", text.replace('|', "\\|"))
}

/// Nothing if it has no rows.
fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: &[[String; COLUMNS]]) -> String {
    let mut text = String::new();
    if !rows.is_empty() {
        text += &format!("\n| {} |\n|{}\n", header.join(" | "), " --- |".repeat(COLUMNS));
        text.extend(rows.iter().map(|row| format!("| {} |\n", row.join(" | "))));
    }
    text
}

#[test]
fn the_reference_is_current() {
    for (name, page) in
        [("flags", flags::page()), ("resources", resources::page()), ("contract", contract::page())]
    {
        let path = repository().join(format!("docs/reference/{name}.md"));
        let page = format!(
            "<!-- `make reference` generates this page. Edit the code, and not the page. -->\n{page}"
        );
        if std::env::var_os(WRITE_VARIABLE).is_some() {
            fs::write(&path, &page).unwrap();
        }
        assert!(
            fs::read_to_string(&path).unwrap() == page,
            "{name}.md is out of date; run `make reference`"
        );
    }
}
