//! Everything that berth prints goes through here, so that names and messages stay text.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;
use tabwriter::TabWriter;

use crate::cli::Format;

fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', " ")
}

/// Lines up the tab-separated cells of neighbouring lines.
pub fn print(lines: &[String]) -> io::Result<()> {
    let mut aligned = TabWriter::new(io::stdout().lock()).padding(3);
    lines.iter().try_for_each(|line| writeln!(aligned, "{}", plain(line)))?;
    aligned.flush()
}

/// Prints `value` as JSON or YAML, or else the lines that `text` makes.
pub fn show(
    format: Format,
    value: &impl Serialize,
    text: impl FnOnce() -> Vec<String>,
) -> anyhow::Result<()> {
    let written = match format {
        Format::Text | Format::Wide => return Ok(print(&text())?),
        Format::Json => {
            // A long simulation's report would be most of its memory.
            let mut stdout = BufWriter::new(io::stdout().lock());
            serde_json::to_writer_pretty(&mut stdout, value).map_err(io::Error::from)?;
            writeln!(stdout)?;
            return Ok(stdout.flush()?);
        }
        Format::Yaml => serde_saphyr::to_string(value)?,
    };
    Ok(write(&written)?)
}

/// For JSON and YAML, which have their own escapes.
pub fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// To standard error. There is nowhere left to report a failure to do so.
pub fn note(text: impl Display) {
    writeln!(io::stderr(), "{}", plain(&text.to_string())).ok();
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

pub fn report_error(error: &anyhow::Error) {
    note(format_args!("error: {error:#}"));
}
