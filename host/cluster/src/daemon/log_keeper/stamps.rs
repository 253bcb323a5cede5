//! Tells a container's lines from its kubelet's remarks.
//!
//! A kubelet answers "unable to retrieve container logs" as if the container had written it. Only
//! the container's own lines begin with a time, if times are asked for.

use std::io::{self, Write};

/// Of a time with nanoseconds and an offset, and the space after it.
const MAX_STAMP_BYTES: usize = 36;

enum Place {
    /// With what has come of the line so far.
    Stamp(Vec<u8>),
    Line,
    Remark,
}

/// Passes on the container's lines without their times.
pub(super) struct Unstamped<W> {
    inner: W,
    place: Place,
    has_lines: bool,
    has_input: bool,
}

impl<W> Unstamped<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, place: Place::Stamp(Vec::new()), has_lines: false, has_input: false }
    }

    pub fn has_lines(&self) -> bool {
        self.has_lines
    }

    pub fn has_only_remarks(&self) -> bool {
        self.has_input && !self.has_lines
    }

    pub fn into_inner(self) -> W {
        self.inner
    }
}

fn is_a_time(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| text.trim_end().parse::<jiff::Timestamp>().is_ok())
}

impl<W: Write> Write for Unstamped<W> {
    /// Takes up to the end of a stamp or a line.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_stamp = matches!(self.place, Place::Stamp(_));
        let end = bytes.iter().position(|byte| *byte == b'\n' || (is_stamp && *byte == b' '));
        let taken = &bytes[..end.map_or(bytes.len(), |at| at + 1)];
        self.has_input |= !taken.is_empty();
        match &mut self.place {
            Place::Line => self.inner.write_all(taken)?,
            Place::Remark => {}
            Place::Stamp(stamp) => {
                stamp.extend(taken);
                if taken.ends_with(b" ") && is_a_time(stamp) {
                    (self.place, self.has_lines) = (Place::Line, true);
                } else if end.is_some() || stamp.len() > MAX_STAMP_BYTES {
                    self.place = Place::Remark;
                }
            }
        }
        if taken.ends_with(b"\n") {
            self.place = Place::Stamp(Vec::new());
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_containers_lines_pass_however_they_are_cut() {
        let log = "@ a b\n@ \n@ 1%\r2%\nrpc error: not found\n@ end"
            .replace('@', "2030-01-01T00:00:00.5Z");
        for size in 1..40 {
            let mut text = Unstamped::new(Vec::new());
            log.as_bytes().chunks(size).for_each(|chunk| text.write_all(chunk).unwrap());
            assert_eq!(String::from_utf8(text.into_inner()).unwrap(), "a b\n\n1%\r2%\nend");
        }
        let mut text = Unstamped::new(Vec::new());
        assert!(!text.has_only_remarks());
        text.write_all(b"unable to retrieve container logs for containerd://1").unwrap();
        assert!(text.has_only_remarks());
    }
}
