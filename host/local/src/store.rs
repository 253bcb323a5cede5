//! The SQLite file. A write has reached the disk by the time it returns.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use berth_objects::Kind;
use berth_server::ObjectName;
use rusqlite::{Connection, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The file's `user_version` is how many of these have run. Append; never edit a released one.
const MIGRATIONS: [&str; 1] = ["CREATE TABLE objects (
    kind TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (kind, namespace, name)
) STRICT"];

pub(crate) struct Store(Connection);

fn failed(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("berth.db: {error}"))
}

impl Store {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Pods' environments are in it. SQLite gives its other files the same mode.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let mut connection = Connection::open(path).map_err(failed)?;
        let version: u32 = connection
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .map_err(failed)?;
        let Some(pending) = MIGRATIONS.get(version as usize..) else {
            return Err(failed(format!(
                "its format {version} is from a newer berth; use that one"
            )));
        };
        let mut prepare = || {
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            let transaction = connection.transaction()?;
            pending.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
            transaction.commit()
        };
        prepare().map_err(failed)?;
        Ok(Self(connection))
    }

    /// In the order that they were created.
    pub fn all<R: DeserializeOwned>(&self, kind: Kind) -> io::Result<Vec<(ObjectName, R)>> {
        let sql = "SELECT namespace, name, record FROM objects WHERE kind = ? ORDER BY rowid";
        let mut query = self.0.prepare(sql).map_err(failed)?;
        let rows = query.query_map([kind.name()], |row| row.try_into()).map_err(failed)?;
        rows.map(|row| {
            let (namespace, name, record): (String, String, String) = row.map_err(failed)?;
            let name = ObjectName { kind, namespace, name };
            let record =
                serde_json::from_str(&record).map_err(|e| failed(format!("{name}: {e}")))?;
            Ok((name, record))
        })
        .collect()
    }

    pub fn put(&self, name: &ObjectName, record: &impl Serialize) -> io::Result<()> {
        let sql = "INSERT INTO objects VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record";
        let row =
            params![name.kind.name(), name.namespace, name.name, serde_json::to_string(record)?];
        self.0.execute(sql, row).map(drop).map_err(failed)
    }

    pub fn remove(&self, name: &ObjectName) -> io::Result<()> {
        let sql = "DELETE FROM objects WHERE kind = ? AND namespace = ? AND name = ?";
        self.0
            .execute(sql, params![name.kind.name(), name.namespace, name.name])
            .map(drop)
            .map_err(failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_record_keeps_its_place_across_a_reopening() {
        let folder = tempfile::tempdir().unwrap();
        let (path, pod) =
            (folder.path().join("db"), |name| ObjectName::new(Kind::Pod, "default", name));
        let store = Store::open(&path).unwrap();
        for (name, record) in [("z", 1), ("a", 2), ("z", 3)] {
            store.put(&pod(name), &record).unwrap();
        }
        drop(store);
        assert_eq!(
            Store::open(&path).unwrap().all(Kind::Pod).unwrap(),
            [(pod("z"), 3), (pod("a"), 2)]
        );
    }

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        assert!(
            Store::open(&path)
                .err()
                .unwrap()
                .to_string()
                .contains("format 99 is from a newer berth")
        );
    }
}
