//! Compiled code, kept between runs.
//!
//! What is read from here runs as native code, so the folder must be this user's alone, and each
//! entry ends with a checksum against a torn or damaged file. An entry is only ever replaced whole,
//! since running code is mapped from it.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const MAX_BYTES: u64 = 1 << 30;

pub(crate) struct Cache {
    folder: PathBuf,
    /// Tells apart wasmtime's versions, settings and processors.
    engine_tag: u64,
}

impl Cache {
    pub fn open(folder: &Path, engine: &wasmtime::Engine) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        let cache = Self { folder: folder.to_owned(), engine_tag: hasher.finish() };
        require_private(&fs::metadata(folder)?).map(|()| cache)
    }

    /// The file, which begins with the code.
    pub fn get(&self, sha256: &str) -> io::Result<File> {
        // The check is on the open file, so a folder that is swapped later gains nothing.
        let mut file = File::open(self.path(sha256))?;
        let metadata = file.metadata()?;
        require_private(&metadata)?;
        let (mut found, mut written) = (Sha256::new_with_prefix(sha256), [0; 32]);
        let length = metadata.len().saturating_sub(written.len() as u64);
        io::copy(&mut (&file).take(length), &mut found)?;
        file.read_exact(&mut written)?;
        if written != *found.finalize() {
            return Err(io::Error::other("the entry is damaged"));
        }
        Ok(file)
    }

    pub fn put(&self, sha256: &str, compiled: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(compiled)?;
        file.write_all(&Sha256::new_with_prefix(sha256).chain_update(compiled).finalize())?;
        file.persist(self.path(sha256))?;
        self.drop_oldest()
    }

    fn path(&self, sha256: &str) -> PathBuf {
        self.folder.join(format!("{sha256}-{:016x}", self.engine_tag))
    }

    fn drop_oldest(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|e| Some((e.metadata().ok()?, e.path()))).collect();
        entries.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.mtime()));
        let mut kept_bytes = 0;
        for (metadata, path) in entries {
            kept_bytes += metadata.len();
            if kept_bytes > MAX_BYTES {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn require_private(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it; run chmod 700 on it"));
    }
    Ok(())
}
