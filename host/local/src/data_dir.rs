//! The data folder: its layout, its lock, and how commands find the daemon through it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_sandbox::PluginStore;
use berth_server::Client;
use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::run::PodFolder;

const POLL: Duration = Duration::from_millis(20);
/// Covers a process that is just starting or just ending.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct DataDir(PathBuf);

impl DataDir {
    pub fn new(path: &Path) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn plugins(&self) -> PluginStore {
        PluginStore::new(self.0.join("plugins"))
    }

    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join(berth_journal::FILE)
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("berth.db")
    }

    pub(crate) fn pods(&self) -> PathBuf {
        self.0.join("pods")
    }

    pub(crate) fn pod(&self, uid: &str) -> PodFolder {
        PodFolder(self.pods().join(uid))
    }

    pub(crate) fn task_files(&self) -> PathBuf {
        self.0.join("tasks")
    }

    pub(crate) fn kept_logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(crate) fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    /// Takes the folder for one daemon, until the file is closed.
    pub(crate) fn claim(&self) -> io::Result<File> {
        create_private(&self.pods())?;
        let lock = take_lock(&self.lock())?;
        let lock = lock.ok_or_else(|| io::Error::other("another berth is serving from it; stop that one, or name another folder with --data-dir"))?;
        remove_if_present(&self.0.join("address"))?;
        Ok(lock)
    }

    /// Made on first use, and readable by this user alone.
    pub fn token(&self) -> io::Result<String> {
        let path = self.0.join("token");
        if !path.exists() {
            let token = format!("{}{}\n", Uuid::new_v4().simple(), Uuid::new_v4().simple());
            write_durably(&path, token.as_bytes())?;
        }
        match fs::read_to_string(&path)?.trim() {
            "" => Err(io::Error::other(format!("{} is empty; delete it", path.display()))),
            token => Ok(token.to_owned()),
        }
    }

    pub fn publish(&self, address: SocketAddr) -> io::Result<()> {
        write_durably(&self.0.join("address"), format!("{address}\n").as_bytes())
    }

    /// Waits for a daemon that is still loading its plugins.
    pub fn connect(&self) -> io::Result<Client> {
        let began = Instant::now();
        loop {
            // The address of a daemon that was killed may now be someone else's.
            if is_locked(&self.lock()) {
                if let Ok(address) = fs::read_to_string(self.0.join("address")) {
                    let address = address.trim().parse().map_err(io::Error::other)?;
                    return Ok(Client::new(address, &self.token()?));
                }
            } else if began.elapsed() > PATIENCE {
                return Err(io::Error::other(format!(
                    "no berth is serving from {}; start `berth serve`, or name its --data-dir. For a cluster, give --kubeconfig",
                    self.0.display()
                )));
            }
            sleep(POLL);
        }
    }
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// `None` if another process holds it. A look by [`is_locked`] holds it for a moment, so this retries.
pub(crate) fn take_lock(path: &Path) -> io::Result<Option<File>> {
    let (file, began) = (File::create(path)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) if began.elapsed() < PATIENCE => sleep(POLL),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Replaces a file whole, with mode 0600, so that it survives a power cut.
pub(crate) fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

pub(crate) fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })
}
