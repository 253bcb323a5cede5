//! Holds the end of a log of any length while it is being read.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use tempfile::{SpooledTempFile, spooled_tempfile_in};

/// A longer log goes to a file.
const MEMORY_BYTES: usize = 32 << 10;

pub struct Spool {
    folder: PathBuf,
    file: SpooledTempFile,
    length: u64,
    /// One more than the store keeps, so that it can tell that the log was cut.
    wanted: u64,
}

impl Spool {
    /// It takes up to three times `bytes` of the folder's space.
    pub fn new(folder: PathBuf, bytes: u64) -> Self {
        let file = spooled_tempfile_in(MEMORY_BYTES, &folder);
        Self { folder, file, length: 0, wanted: bytes.saturating_add(1) }
    }

    pub fn into_file(self) -> impl Read + Seek {
        self.file
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.length / 2 > self.wanted {
            let mut end = spooled_tempfile_in(MEMORY_BYTES, &self.folder);
            self.file.seek(SeekFrom::Start(self.length - self.wanted))?;
            self.length = io::copy(&mut self.file, &mut end)?;
            self.file = end;
        }
        let written = self.file.write(bytes)?;
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_the_end_of_a_long_log_and_little_more() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(folder.path().into(), 50_000);
        let whole = String::from_iter((0..100_000).map(|number| format!("{number}\n")));
        whole.as_bytes().chunks(1000).for_each(|chunk| spool.write_all(chunk).unwrap());
        let mut file = spool.into_file();
        file.rewind().unwrap();
        let end = io::read_to_string(file).unwrap();
        assert!(whole.ends_with(&end) && (50_001..102_000).contains(&end.len()), "{}", end.len());
    }
}
