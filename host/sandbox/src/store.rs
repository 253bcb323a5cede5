//! Plugins on disk, each named by its SHA-256.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use crate::{LoadError, sha256_hex};

#[derive(Clone, Debug)]
pub struct PluginStore {
    folder: PathBuf,
}

impl PluginStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Returns the hash once the bytes would survive a power cut.
    pub fn put(&self, bytes: &[u8]) -> io::Result<String> {
        let sha256 = sha256_hex(bytes);
        if self.get(&sha256).is_err() {
            fs::create_dir_all(&self.folder)?;
            let mut file = NamedTempFile::new_in(&self.folder)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(self.path(&sha256))?;
            File::open(&self.folder)?.sync_all()?;
        }
        Ok(sha256)
    }

    /// Returns only bytes that have this hash.
    pub fn get(&self, sha256: &str) -> Result<Vec<u8>, LoadError> {
        let bytes = fs::read(self.path(sha256)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => LoadError::Missing(sha256.to_owned()),
            _ => error.into(),
        })?;
        match sha256_hex(&bytes) {
            actual if actual == sha256 => Ok(bytes),
            actual => Err(LoadError::WrongBytes { expected: sha256.to_owned(), actual }),
        }
    }

    pub fn within(&self, folder: &str) -> Self {
        Self::new(self.folder.join(folder))
    }

    /// Deletes, here and below, those that no call for `patience` has listed as `in_use`.
    pub fn collect(&self, in_use: &HashSet<String>, patience: Duration) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder).into_iter().flatten() {
            let path = entry?.path();
            if path.is_dir() {
                Self::new(path).collect(in_use, patience)?;
            } else if path.file_stem().is_some_and(|stem| in_use.contains(&*stem.to_string_lossy()))
            {
                File::open(path)?.set_modified(SystemTime::now())?;
            } else if path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > patience) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn path(&self, sha256: &str) -> PathBuf {
        self.folder.join(format!("{sha256}.wasm"))
    }
}
