//! Logs as files.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use berth_objects::Time;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::{Entry, Storage};

/// A namespace, a job and a log.
const DEPTH: usize = 3;

pub(crate) struct Folder(pub PathBuf);

impl Storage for Folder {
    fn write(&self, key: &str, content: &mut dyn Read, _: u64) -> io::Result<()> {
        let path = self.0.join(key);
        let folder = path.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        io::copy(content, &mut file)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    }

    fn read_from(&self, key: &str, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut file = File::open(self.0.join(key))?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let mut all = Vec::new();
        // A job may have no folder, and a volume has a `lost+found` that berth may not read.
        for entry in WalkDir::new(self.0.join(folder)).max_depth(DEPTH).into_iter().flatten() {
            let key = entry.path().strip_prefix(&self.0).ok().and_then(|path| path.to_str());
            let (Some(key), Ok(metadata)) = (key, entry.metadata()) else { continue };
            if metadata.is_file() {
                let age = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
                let written_at = Time(age.as_millis() as u64);
                all.push(Entry { key: key.into(), bytes: metadata.len(), written_at });
            }
        }
        Ok(all)
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        let path = self.0.join(key);
        fs::remove_file(&path)?;
        // This fails for as long as the job has other logs.
        path.parent().map(fs::remove_dir);
        Ok(())
    }
}
