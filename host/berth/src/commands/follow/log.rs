//! One rank's log, printed with its prefix, each line once however often the connection drops.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::Result;
use berth_objects::json::{items, text};
use berth_objects::{Kind, Time};
use berth_server::{ClientError, LogOptions, ObjectName, Remote};
use serde_json::Value;

use super::Current;
use super::lines::Lines;
use crate::output;

/// A longer one is printed in parts.
const MAX_LINE_BYTES: usize = 64 << 10;
const BETWEEN_TRIES: Duration = Duration::from_millis(500);
const TRIES_AFTER_ITS_END: u32 = 10;

pub(super) struct RankLog {
    rank: u32,
    pod: ObjectName,
    uid: String,
    container: String,
    run: u64,
    pub has_ended: bool,
    position: Position,
    /// The last line, if it has no end yet.
    unfinished: Vec<u8>,
}

/// How far the log has been printed.
enum Position {
    Lines(u64),
    /// A kubelet rotates logs, so there only a line's time tells it from the others.
    Time(jiff::Timestamp),
}

impl RankLog {
    /// `None` until its first container has started.
    pub fn of(rank: u32, pod: &Value, is_cluster: bool) -> Option<Self> {
        let (metadata, container) = (&pod["metadata"], &pod["spec"]["containers"][0]["name"]);
        let status =
            items(&pod["status"]["containerStatuses"]).find(|each| each["name"] == *container)?;
        let has_ended = status["state"]["terminated"].is_object();
        (has_ended || status["state"]["running"].is_object()).then(|| Self {
            rank,
            pod: ObjectName::new(
                Kind::Pod,
                &text(&metadata["namespace"]),
                &text(&metadata["name"]),
            ),
            uid: text(&metadata["uid"]),
            container: text(container),
            run: status["restartCount"].as_u64().unwrap_or(0),
            has_ended,
            position: if is_cluster {
                Position::Time(jiff::Timestamp::UNIX_EPOCH)
            } else {
                Position::Lines(0)
            },
            unfinished: Vec::new(),
        })
    }

    pub fn id(&self) -> (String, u64) {
        (self.uid.clone(), self.run)
    }

    /// Until a read that began after the container's end has succeeded, or the container is gone.
    pub fn follow(mut self, mut lines: Lines, current: &Current) {
        let mut failures = 0;
        loop {
            let client = current.lock().clone();
            match self.read(&*client, true, None, &mut lines) {
                Ok(()) if self.has_ended => break,
                Err(error) if failures == TRIES_AFTER_ITS_END => {
                    output::warn(format_args!(
                        "cannot read the log of rank {}: {error:#}",
                        self.rank
                    ));
                    break;
                }
                Err(_) if self.has_ended => failures += 1,
                _ => {}
            }
            if !self.await_another_try(current) {
                break;
            }
        }
        self.finish(&mut lines);
    }

    /// What it has written so far, or so many of the last lines.
    pub fn print(
        &mut self,
        client: &dyn Remote,
        tail: Option<usize>,
        lines: &mut Lines,
    ) -> Result<()> {
        self.read(client, false, tail, lines)?;
        self.finish(lines);
        Ok(())
    }

    /// Returns whether this run of the container is still there.
    fn await_another_try(&mut self, current: &Current) -> bool {
        loop {
            std::thread::sleep(BETWEEN_TRIES);
            let client = current.lock().clone();
            match client.get(&self.pod).map(|pod| Self::of(self.rank, &pod, false)) {
                Ok(Some(now)) if now.id() == self.id() => {
                    self.has_ended = now.has_ended;
                    return true;
                }
                Ok(_) | Err(ClientError::NotFound(_)) => return false,
                Err(_) if self.has_ended => return true,
                Err(_) => {}
            }
        }
    }

    fn read(
        &mut self,
        client: &dyn Remote,
        follow: bool,
        tail: Option<usize>,
        lines: &mut Lines,
    ) -> Result<()> {
        let stamped_since = if let Position::Time(at) = self.position {
            Some(Time(at.as_millisecond().max(1000) as u64))
        } else {
            None
        };
        let options = LogOptions {
            container: Some(self.container.clone()),
            follow,
            tail,
            stamped_since,
            ..LogOptions::default()
        };
        let log = client.log(&self.pod, &options)?;
        Ok(self.position.read(log, &mut self.unfinished, lines)?)
    }

    fn finish(&self, lines: &mut Lines) {
        if !self.unfinished.is_empty() {
            lines.push(&self.unfinished);
        }
    }
}

/// A log that is complete, in the same form as one that is followed.
pub(super) fn print_text(text: &[u8], lines: &mut Lines) -> io::Result<()> {
    let mut unfinished = Vec::new();
    Position::Lines(0).read(text, &mut unfinished, lines)?;
    if !unfinished.is_empty() {
        lines.push(&unfinished);
    }
    Ok(())
}

trait LineSink {
    fn take(&mut self, line: &[u8]);
    /// The next line may be a long time coming.
    fn pause(&mut self) {}
}

impl LineSink for Lines {
    fn take(&mut self, line: &[u8]) {
        self.push(line);
    }

    fn pause(&mut self) {
        self.flush();
    }
}

/// A progress bar ends each of its states with a carriage return alone.
fn is_line_end(byte: &u8) -> bool {
    b"\r\n".contains(byte)
}

fn read_line(
    log: &mut BufReader<impl Read>,
    line: &mut Vec<u8>,
    sink: &mut impl LineSink,
) -> io::Result<()> {
    while line.len() < MAX_LINE_BYTES {
        if log.buffer().is_empty() {
            sink.pause();
        }
        let ready = log.fill_buf()?;
        let ready = &ready[..ready.len().min(MAX_LINE_BYTES - line.len())];
        let end = ready.iter().position(is_line_end);
        let length = end.map_or(ready.len(), |at| at + 1);
        line.extend_from_slice(&ready[..length]);
        log.consume(length);
        if end.is_some() || length == 0 {
            break;
        }
    }
    Ok(())
}

fn split_stamp(line: &[u8]) -> Option<(jiff::Timestamp, &[u8])> {
    let space = line.iter().take(40).position(|byte| *byte == b' ')?;
    Some((str::from_utf8(&line[..space]).ok()?.parse().ok()?, &line[space + 1..]))
}

impl Position {
    /// Gives the sink the whole lines that are new.
    fn read(
        &mut self,
        log: impl Read,
        unfinished: &mut Vec<u8>,
        sink: &mut impl LineSink,
    ) -> io::Result<()> {
        let (mut log, mut line, mut count, mut is_new) =
            (BufReader::with_capacity(MAX_LINE_BYTES, log), Vec::new(), 0, false);
        loop {
            let begins_a_line = line.last().is_none_or(|byte| *byte == b'\n');
            line.clear();
            let result = read_line(&mut log, &mut line, sink);
            let has_a_stamp = begins_a_line && matches!(self, Self::Time(_));
            let stamped = if has_a_stamp { split_stamp(&line) } else { None };
            let content = stamped.map_or(&line[..], |(_, content)| content);
            if !line.last().is_some_and(is_line_end) && line.len() < MAX_LINE_BYTES {
                // A line that a drop has cut is read again whole.
                *unfinished = if result.is_ok() { content.to_vec() } else { Vec::new() };
                return result.map(drop);
            }
            count += 1;
            match (&mut *self, stamped) {
                (Self::Lines(printed), _) => {
                    (is_new, *printed) = (count > *printed, count.max(*printed))
                }
                (Self::Time(latest), Some((at, _))) => {
                    (is_new, *latest) = (is_new || at > *latest, at.max(*latest))
                }
                (Self::Time(_), None) => {}
            }
            if is_new && content != b"\r" && (begins_a_line || content != b"\n") {
                sink.take(content);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl LineSink for Vec<u8> {
        fn take(&mut self, line: &[u8]) {
            self.extend(line);
        }
    }

    fn printed(mut position: Position, reads: &[&str]) -> String {
        let (mut all, mut unfinished) = (Vec::new(), Vec::new());
        for log in reads {
            position
                .read(log.replace('@', "2030-01-01T00:00:0").as_bytes(), &mut unfinished, &mut all)
                .unwrap();
        }
        String::from_utf8([all, unfinished].concat()).unwrap()
    }

    #[test]
    fn each_line_is_printed_once_across_drops_and_rotations() {
        assert_eq!(printed(Position::Lines(0), &["a\na\nb", "", "a\na\nbc\nd"]), "a\na\nbc\nd");
        assert_eq!(printed(Position::Lines(0), &["\r1%\r2%\r\n\nend\r\n"]), "1%\r2%\r\nend\r");
        let reads =
            ["@1Z a\n@2.5Z a\n@3Z b", "@2.5Z a\n@3Z bc\n@3Z same\n", "@4Z rotated\n@5Z end"];
        assert_eq!(
            printed(Position::Time(jiff::Timestamp::UNIX_EPOCH), &reads),
            "a\na\nbc\nsame\nrotated\nend"
        );
    }
}
