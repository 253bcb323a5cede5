//! The tables and the plot of docs/performance.md.

use std::fmt::Write;
use std::path::Path;

use super::{Row, Target};

fn times(ratio: f64) -> String {
    format!(
        "{ratio:.*}×",
        if ratio < 0.995 || (ratio - 1.0).abs() > 0.05 { usize::from(ratio < 10.0) * 2 } else { 3 }
    )
}

pub fn table(rows: &[Row]) -> String {
    let mut text = String::from(
        "| Measure | berth | Peer | Ratio | Target |\n| --- | --- | --- | --- | --- |\n",
    );
    for Row { measure, berth, peer, ratio, target } in rows {
        let (target, holds) = match target {
            Target::AtLeast(bound) => (format!("at least {bound}×"), ratio >= bound),
            Target::AtMost(bound) => (format!("at most {bound}×"), ratio <= bound),
            Target::None => (String::new(), true),
        };
        writeln!(
            text,
            "| {measure} | {berth} | {peer} | {} | {target}{} |",
            times(*ratio),
            if holds { "" } else { ": **missed**" }
        )
        .unwrap();
    }
    text
}

/// Each of these is how many times better berth is.
fn plot(rows: &[(&str, f64)]) -> String {
    let (longest, height) =
        (rows.iter().map(|(_, ratio)| *ratio).fold(10.0, f64::max), 50 + 28 * rows.len());
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 760 {height}\" width=\"760\" font-family=\"sans-serif\" font-size=\"14\">\n\
         <rect width=\"760\" height=\"{height}\" fill=\"white\"/>\n\
         <text x=\"10\" y=\"22\" font-weight=\"bold\">How many times better berth is than kube-scheduler 1.34, on a log scale from 1</text>\n"
    );
    for ((name, ratio), y) in rows.iter().zip((40..).step_by(28)) {
        let width = (270.0 * ratio.ln() / longest.ln()).max(1.0);
        writeln!(svg, "<text x=\"420\" y=\"{}\" text-anchor=\"end\">{name}</text>", y + 15)
            .unwrap();
        writeln!(
            svg,
            "<rect x=\"430\" y=\"{y}\" width=\"{width:.0}\" height=\"20\" fill=\"#2b6cb0\"/>"
        )
        .unwrap();
        writeln!(
            svg,
            "<text x=\"{:.0}\" y=\"{}\">{ratio:.*}×</text>",
            436.0 + width,
            y + 15,
            usize::from(*ratio < 10.0)
        )
        .unwrap();
    }
    svg + "</svg>\n"
}

/// Each table goes between the comments `<!-- NAME -->` and `<!-- end -->`.
pub fn write(docs: &Path, tables: &[(&str, Vec<Row>)]) {
    let mut page = std::fs::read_to_string(docs.join("performance.md")).unwrap();
    for (name, rows) in tables {
        let mark = format!("<!-- {name} -->\n");
        let start = page.find(&mark).unwrap() + mark.len();
        page.replace_range(
            start..start + page[start..].find("<!-- end -->").unwrap(),
            &format!("\n{}\n", table(rows)),
        );
    }
    std::fs::write(docs.join("performance.md"), page).unwrap();
    let rows_of = |part: &str| &tables.iter().find(|(name, _)| *name == part).unwrap().1;
    // Only the last three decisions are timed as kube-scheduler's are.
    let headlines = rows_of("binding")[..3].iter().chain(&rows_of("decisions")[3..]);
    let gains = headlines.map(|row| {
        (
            row.measure.as_str(),
            if matches!(row.target, Target::AtMost(_)) { row.ratio.recip() } else { row.ratio },
        )
    });
    std::fs::write(docs.join("performance.svg"), plot(&Vec::from_iter(gains))).unwrap();
}
