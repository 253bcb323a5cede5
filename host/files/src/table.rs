//! Tables as spreadsheets save them: any of three separators, a title above the header, blank rows.

use std::fmt::Display;

use berth_objects::misspelling_of;
use berth_quantity::Quantity;
use csv::{ReaderBuilder, StringRecord, Trim};

use super::{InputError, Source};

/// A row is the header if it has one of these.
const TELLING_COLUMNS: [&str; 5] =
    ["cpu_milli", "memory_mib", "num_gpu", "cpu_request_milli", "memory_peak_bytes"];
const ROWS_SEARCHED_FOR_HEADER: usize = 20;

pub(super) struct Table<'a> {
    pub source: &'a Source,
    separator: u8,
    /// In lower case with underscores. Empty if no header was found.
    columns: Vec<String>,
    rows_before_data: usize,
    /// `None` where nothing tells whether `1.234` is a fraction or thousands.
    decimal_mark: Option<char>,
}

pub(super) struct Row<'a> {
    table: &'a Table<'a>,
    record: StringRecord,
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Text in memory, with rows of any length, cannot fail to read.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok)
}

/// Whether the digits around the mark could as well be thousands.
fn groups_thousands(cell: &str, mark: char) -> Option<bool> {
    let (head, tail) = cell.split_once(mark)?;
    let are_digits = [head, tail]
        .iter()
        .all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()));
    are_digits.then_some(head.len() <= 3 && head != "0" && tail.len() == 3)
}

/// Semicolons come from the places where a point groups thousands, so there the cells must tell.
fn decimal_mark(text: &str, separator: u8, rows_before_data: usize) -> Option<char> {
    if separator != b';' {
        return Some('.');
    }
    let tells = |row: StringRecord| {
        ['.', ',']
            .into_iter()
            .find(|mark| row.iter().any(|cell| groups_thousands(cell, *mark) == Some(false)))
    };
    records(text, separator).skip(rows_before_data).find_map(tells)
}

fn column_name(written: &str) -> String {
    written.trim_matches('"').to_lowercase().replace([' ', '-'], "_")
}

impl<'a> Table<'a> {
    /// `None` if the source is not a table.
    pub fn find(source: &'a Source) -> Result<Option<Self>, InputError> {
        if source.has_extension(&["yaml", "yml", "json"]) {
            return Ok(None);
        }
        for separator in [b',', b';', b'\t'] {
            let rows = records(&source.text, separator).take(ROWS_SEARCHED_FOR_HEADER);
            for (index, row) in rows.enumerate() {
                let columns: Vec<String> = row.iter().map(column_name).collect();
                if columns.iter().any(|column| TELLING_COLUMNS.contains(&column.as_str())) {
                    return Ok(Some(Self {
                        source,
                        separator,
                        columns,
                        rows_before_data: index + 1,
                        decimal_mark: decimal_mark(&source.text, separator, index + 1),
                    }));
                }
            }
        }
        if source.has_extension(&["csv", "tsv"])
            && source.text.trim().is_empty()
            && !source.in_folder
        {
            return Err(InputError::new(&source.name, "is empty"));
        }
        let headless = Self {
            source,
            separator: b',',
            columns: Vec::new(),
            rows_before_data: 0,
            decimal_mark: None,
        };
        Ok(source.has_extension(&["csv", "tsv"]).then_some(headless))
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|known| known == column)
    }

    pub fn error(&self, problem: impl Display) -> InputError {
        InputError::new(&self.source.name, problem)
    }

    /// Other columns are passed over, unless they look like a slip for one of these.
    pub fn expect_columns(&self, required: &[&str], optional: &[&str]) -> Result<(), InputError> {
        let known = [required, optional].concat();
        for (index, column) in self.columns.iter().enumerate() {
            if let Some(meant) = misspelling_of(column, &known).filter(|meant| !self.has(meant)) {
                return Err(self.error(format!("unknown column {column:?}; write `{meant}`")));
            }
            if known.contains(&column.as_str()) && self.columns[..index].contains(column) {
                return Err(self.error(format!("the column `{column}` appears twice")));
            }
        }
        match required.iter().find(|column| !self.has(column)) {
            Some(missing) => Err(self.error(format!(
                "the column `{missing}` is missing; the header needs {}",
                required.join(", ")
            ))),
            None => Ok(()),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<Row<'_>, InputError>> {
        let data = records(&self.source.text, self.separator).skip(self.rows_before_data);
        let filled =
            data.filter(|record| record.iter().any(|cell| !cell.is_empty() && cell != "```"));
        filled.map(|record| {
            let row = Row { table: self, record };
            let named =
                self.columns.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
            if row.record.iter().skip(named).any(|cell| !cell.is_empty()) {
                return Err(row.error(
                    "it has more cells than the header; quote a cell that holds the separator",
                ));
            }
            Ok(row)
        })
    }
}

impl Row<'_> {
    pub fn error(&self, problem: impl Display) -> InputError {
        // The reader's own count is off after blank lines and with CR or CRLF line ends.
        let text = &self.table.source.text;
        let from = self.record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[from..].trim_start_matches(['\r', '\n']).len();
        let line = text[..start].replace("\r\n", "\n").matches(['\r', '\n']).count() + 1;
        InputError::new(format!("{}: line {line}", self.table.source.name), problem)
    }

    /// `None` if the cell is empty or the column absent.
    pub fn text(&self, column: &str) -> Result<Option<&str>, InputError> {
        let index = self.table.columns.iter().position(|known| known == column);
        let cell =
            index.and_then(|index| self.record.get(index)).map(|cell| cell.trim_matches('"'));
        match cell.filter(|cell| !cell.is_empty()) {
            Some(cell) if cell.contains(char::is_control) => {
                Err(self.error(format!("{column}: {cell:?} has a control character; remove it")))
            }
            cell => Ok(cell),
        }
    }

    /// For a table whose last cells may be empty, where a row that was cut short would pass.
    pub fn require_all_cells(&self) -> Result<(), InputError> {
        match self.table.columns.iter().skip(self.record.len()).find(|name| !name.is_empty()) {
            Some(column) => Err(self.error(format!("it ends before {column}; is it cut short?"))),
            None => Ok(()),
        }
    }

    pub fn name(&self, column: &str) -> Result<&str, InputError> {
        let name = self.required(column, self.text(column)?)?;
        if ["total", "totals", "sum", "grand total"]
            .contains(&name.trim_end_matches(':').to_lowercase().as_str())
        {
            return Err(
                self.error(format!("{name:?} looks like a row of totals; remove or rename it"))
            );
        }
        Ok(name)
    }

    pub fn required<T>(&self, column: &str, cell: Option<T>) -> Result<T, InputError> {
        cell.ok_or_else(|| self.error(format!("{column} is empty; fill it in")))
    }

    /// An empty cell is false.
    pub fn flag(&self, column: &str) -> Result<bool, InputError> {
        let Some(text) = self.text(column)? else { return Ok(false) };
        match text.to_lowercase().as_str() {
            "true" | "yes" | "1" => Ok(true),
            "false" | "no" | "0" => Ok(false),
            _ => Err(self.error(format!("{column} is {text:?}; write true or false"))),
        }
    }

    pub fn whole(&self, column: &str) -> Result<Option<u64>, InputError> {
        match self.number(column, false)? {
            Some(number) if !number.is_whole() => {
                Err(self.error(format!("{column} must be a whole number")))
            }
            number => Ok(number.map(Quantity::units)),
        }
    }

    pub fn required_whole(&self, column: &str) -> Result<u64, InputError> {
        self.required(column, self.whole(column)?)
    }

    /// A measurement, rounded up. `None` if it is missing.
    pub fn reading(&self, column: &str) -> Result<Option<u64>, InputError> {
        match self.text(column)?.map(str::to_lowercase).as_deref() {
            Some("nan" | "na" | "n/a" | "null" | "-") => Ok(None),
            _ => Ok(self.number(column, false)?.map(Quantity::units)),
        }
    }

    pub fn seconds_as_ms(&self, column: &str) -> Result<Option<u64>, InputError> {
        Ok(self.number(column, true)?.map(Quantity::milli))
    }

    fn number(&self, column: &str, expects_decimals: bool) -> Result<Option<Quantity>, InputError> {
        let Some(cell) = self.text(column)? else { return Ok(None) };
        let mark = self.table.decimal_mark;
        let is_ambiguous = |each: char| {
            groups_thousands(cell, each) == Some(true) && !(expects_decimals && mark == Some(each))
        };
        let problem = match if mark == Some(',') {
            cell.replace(',', ".").parse()
        } else {
            cell.parse()
        } {
            _ if is_ambiguous('.') || is_ambiguous(',') => {
                "is ambiguous; write it without thousands separators"
            }
            Ok(number) if cell.ends_with(|c: char| c.is_ascii_digit()) => return Ok(Some(number)),
            _ => {
                "is not a number of 0 or more; write plain digits, with no unit or thousands separators"
            }
        };
        Err(self.error(format!("{column}: {cell:?} {problem}")))
    }
}
