//! Reads a journal as it was at one moment, even while it is being written.

use std::io::{self, Cursor};
use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use serde::de::DeserializeOwned;

use crate::FORMAT;

pub struct Reader(Connection);

pub struct Segment(Cursor<Vec<u8>>);

fn connect(path: &Path) -> io::Result<Connection> {
    path.metadata()?;
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_err(io::Error::other)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap_or(0) {
        FORMAT => Ok(connection),
        0 => Err(io::Error::other("it is not a journal; `berth journal > journal.db` writes one")),
        format => Err(io::Error::other(format!(
            "its format {format} is from a newer berth; use that one"
        ))),
    }
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let connection = connect(path)?;
        connection.execute_batch("BEGIN").map_err(io::Error::other)?;
        Ok(Self(connection))
    }

    /// As one whole file.
    pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
        connect(from)?
            .execute("VACUUM INTO ?", [to.to_string_lossy()])
            .map(drop)
            .map_err(io::Error::other)
    }

    /// Oldest first.
    pub fn segments(&self) -> io::Result<Vec<i64>> {
        let read = || {
            self.0
                .prepare("SELECT DISTINCT segment FROM batches ORDER BY segment")?
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()
        };
        read().map_err(io::Error::other)
    }

    pub fn segment(&self, id: i64) -> io::Result<Segment> {
        let sql = "SELECT records FROM batches WHERE segment = ? ORDER BY rowid";
        let read = || {
            self.0
                .prepare(sql)?
                .query_map([id], |row| row.get(0))?
                .collect::<Result<Vec<Vec<u8>>, _>>()
        };
        Ok(Segment(Cursor::new(read().map_err(io::Error::other)?.concat())))
    }

    pub fn plugin(&self, sha256: &str) -> io::Result<Vec<u8>> {
        self.0
            .query_row("SELECT component FROM plugins WHERE sha256 = ?", [sha256], |row| row.get(0))
            .map_err(io::Error::other)
    }
}

impl Segment {
    /// The opening, and then each record.
    pub fn read<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let is_left = self.0.position() < self.0.get_ref().len() as u64;
        is_left.then(|| rmp_serde::from_read(&mut self.0)).transpose().map_err(io::Error::other)
    }
}
