//! The journal's file: segments of MessagePack records, and the plugins that they name.
//!
//! Writing never waits for the disk. Whatever goes wrong ends a segment early, and never leaves a
//! hole in one.

mod reader;
mod writer;

use std::io;

pub use reader::{Reader, Segment};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use writer::Writer;

pub const FILE: &str = "journal.db";

/// The file's `user_version`.
const FORMAT: u32 = 1;

pub fn encode(record: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(record).map_err(io::Error::other)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_segments_go_with_their_plugins_and_the_rest_stay_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (path, text) = (folder.path().join(FILE), "x".repeat(1000));
        let mut writer = Writer::start(path.clone(), 1 << 20);
        for number in 0..5000 {
            if writer.wants_a_segment() {
                writer.open_segment(&number);
                writer.keep_plugin(&number.to_string().into(), &[1].into());
            }
            writer.append(&(number, &text));
        }
        drop(writer);
        let reader = Reader::open(&path).unwrap();
        let mut numbers = Vec::new();
        for id in reader.segments().unwrap() {
            let mut segment = reader.segment(id).unwrap();
            let first: u32 = segment.read().unwrap().unwrap();
            assert_eq!(reader.plugin(&first.to_string()).unwrap(), [1]);
            numbers.extend(
                std::iter::from_fn(|| segment.read::<(u32, String)>().unwrap())
                    .map(|(number, _)| number),
            );
        }
        assert!(
            (700..1100).contains(&numbers.len()) && numbers == Vec::from_iter(numbers[0]..5000)
        );
        assert!(reader.plugin("0").is_err());
    }
}
