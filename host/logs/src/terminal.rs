//! A log as a terminal would show it: progress bars overwrite themselves, and colours are no text.

use std::collections::VecDeque;

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};

/// How many of a log's last lines are shown.
pub const LOG_LINES: usize = 500;
/// How far right a code can move the cursor. A few bytes must not make a long line.
const MAX_JUMP_COLUMN: usize = 200;
/// Past this many changes of colour, a log is shown without any.
const MAX_SPANS: usize = 5000;
const COLOURS: [&str; 8] = ["", "red", "green", "yellow", "blue", "magenta", "cyan", ""];

/// A text, and the name of its colour or nothing.
pub type Span = (String, &'static str);

#[derive(Default)]
struct Screen {
    lines: VecDeque<Vec<(char, u8)>>,
    /// How far the cursor is above the last line.
    rise: usize,
    column: usize,
    /// An index into [`COLOURS`].
    colour: u8,
}

impl Screen {
    fn line(&mut self) -> &mut Vec<(char, u8)> {
        let at = self.lines.len() - 1 - self.rise;
        &mut self.lines[at]
    }

    fn next_line(&mut self) {
        self.column = 0;
        if self.rise > 0 {
            self.rise -= 1;
            return;
        }
        self.lines.push_back(Vec::new());
        // The line with the cursor is still empty, and does not count.
        if self.lines.len() > LOG_LINES + 1 {
            self.lines.pop_front();
        }
    }

    fn set_colour(&mut self, params: &Params) {
        for code in params.iter().filter_map(|own| own.first()) {
            match code {
                0 | 39 => self.colour = 0,
                30..=37 | 90..=97 => self.colour = (code % 10) as u8,
                // What follows is a colour from a larger palette, and no further codes.
                38 | 48 => return,
                _ => {}
            }
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        let (column, cell) = (self.column, (character, self.colour));
        let line = self.line();
        if line.len() <= column {
            line.resize(column + 1, (' ', 0));
        }
        line[column] = cell;
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => self.next_line(),
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            b'\x08' => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: u8) {
        let first = params.iter().flatten().next().map_or(0, |own| usize::from(*own));
        let (count, column) = (first.max(1), self.column);
        match action {
            b'm' => self.set_colour(params),
            b'A' => self.rise = (self.rise + count).min(self.lines.len() - 1),
            b'B' => self.rise = self.rise.saturating_sub(count),
            b'C' => self.column = (column + count).min(MAX_JUMP_COLUMN).max(column),
            b'D' => self.column = column.saturating_sub(count),
            b'G' => self.column = (count - 1).min(MAX_JUMP_COLUMN),
            b'K' if first == 0 => self.line().truncate(column),
            b'K' if first == 2 => {
                self.line().clear();
                self.column = column.min(MAX_JUMP_COLUMN);
            }
            _ => {}
        }
        // On another line, a far column would have to be filled with spaces.
        if matches!(action, b'A' | b'B') {
            self.column = column.min(MAX_JUMP_COLUMN);
        }
    }
}

/// Its last [`LOG_LINES`].
pub fn render(log: &[u8]) -> Vec<Span> {
    let mut screen = Screen { lines: [Vec::new()].into(), ..Screen::default() };
    for line in log.split_inclusive(|byte| *byte == b'\n') {
        // A code that never ends must not swallow the later lines.
        let mut parser = Parser::<DefaultCharAccumulator>::new();
        for byte in line.strip_suffix(b"\n").unwrap_or(line) {
            parser.advance(&mut screen, *byte);
        }
        if line.ends_with(b"\n") {
            screen.next_line();
        }
    }
    let mut spans: Vec<Span> = Vec::new();
    for (at, line) in screen.lines.iter().enumerate() {
        let line_break = (at > 0).then_some(('\n', 0));
        for (character, colour) in line_break.into_iter().chain(line.iter().copied()) {
            let colour = COLOURS[usize::from(colour)];
            match spans.last_mut() {
                Some((text, own)) if *own == colour => text.push(character),
                _ => spans.push((character.into(), colour)),
            }
        }
    }
    if spans.len() > MAX_SPANS {
        return vec![(spans.into_iter().map(|(text, _)| text).collect(), "")];
    }
    spans
}

/// The same, without its colours.
pub fn plain(log: &str) -> String {
    render(log.as_bytes()).into_iter().map(|(text, _)| text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_overwrite_themselves_and_codes_are_no_text() {
        for (log, shown) in [
            ("10%\r20%\r100%\r\ndone é\n", "100%\ndone é\n"),
            ("long line\rshort\x1b[K\n", "short\n"),
            ("outer 1\ninner 1\x1b[A\router 2\n\rinner 2\n", "outer 2\ninner 2\n"),
            ("ab\x08c\x1b]0;a title\x07d", "acd"),
            ("\x1b]never ends\nnext", "\nnext"),
            ("\x1b[9A\x1b[9Bx", "x"),
        ] {
            assert_eq!(plain(log), shown, "{log:?}");
        }
        let coloured = render(b"a\x1b[1;31mb\x1b[0mc\x1b[38;5;32md");
        assert_eq!(coloured, [("a".into(), ""), ("b".into(), "red"), ("cd".into(), "")]);
    }

    #[test]
    fn a_few_bytes_make_no_long_text() {
        assert_eq!(plain(&"\x1b[65535Cx\n".repeat(2000)).len(), LOG_LINES * (MAX_JUMP_COLUMN + 2));
        let across_lines =
            "\n".repeat(LOG_LINES) + &"x".repeat(10_000) + &"\x1b[Ax".repeat(LOG_LINES);
        assert!(plain(&across_lines).len() < 10_000 + LOG_LINES * (MAX_JUMP_COLUMN + 3));
    }
}
