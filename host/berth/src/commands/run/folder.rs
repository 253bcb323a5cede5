//! Packs the folder that goes along with a job.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_task_kinds::task::{MAX_FOLDER_BYTES, SentFolder};
use flate2::Compression;
use flate2::write::GzEncoder;
use ignore::WalkBuilder;
use tar::{EntryType, Header};

use crate::output;

const IGNORE_FILE: &str = ".berthignore";
const MAX_ENTRIES: usize = 20_000;
/// No more is read, however well it would compress.
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
const LARGEST_NAMED: usize = 3;

pub(super) struct Archive {
    pub bytes: Vec<u8>,
    pub folder: SentFolder,
    pub files: usize,
}

struct Entry {
    /// Within the folder.
    path: PathBuf,
    metadata: fs::Metadata,
}

pub(super) fn pack(root: &Path) -> Result<Archive> {
    ensure!(root.is_dir(), "--send-folder: {} is not a folder", root.display());
    let entries = entries_of(root)?;
    let files = entries.iter().filter(|each| !each.metadata.is_dir()).count();
    ensure!(files > 0, "{} has no files, or its ignore files name them all", root.display());
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for entry in &entries {
        let path = root.join(&entry.path);
        append(&mut archive, &path, entry)
            .with_context(|| format!("cannot send {}", path.display()))?;
        if archive.get_ref().get_ref().len() > MAX_FOLDER_BYTES {
            break;
        }
    }
    let bytes = archive.into_inner()?.finish()?;
    if bytes.len() > MAX_FOLDER_BYTES {
        return Err(too_large(
            root,
            &format!("{} MiB when it is compressed", MAX_FOLDER_BYTES >> 20),
            &entries,
        ));
    }
    let id = format!("{:.16}", uuid::Uuid::new_v4().simple().to_string());
    Ok(Archive { folder: SentFolder { id, bytes: bytes.len() }, bytes, files })
}

/// Each folder comes before what is in it.
fn entries_of(root: &Path) -> Result<Vec<Entry>> {
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).ignore(false).require_git(false).add_custom_ignore_filename(IGNORE_FILE);
    // Outside a repository, the ignore files of the folders above are none of this one's business.
    let is_in_a_repository =
        std::path::absolute(root)?.ancestors().any(|own| own.join(".git").exists());
    walk.parents(is_in_a_repository).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != "__pycache__");
    let (mut all, mut bytes) = (Vec::new(), 0);
    for entry in walk.build() {
        let entry = entry.map_err(|error| anyhow!("cannot send {}: {error}", root.display()))?;
        // What a broken ignore file was meant to keep back must not be sent.
        if let Some(error) = entry.error() {
            bail!("cannot read an ignore file: {error}");
        }
        if entry.path().is_dir() {
            check_ignore_files(entry.path())?;
        }
        if entry.depth() == 0 {
            continue;
        }
        let metadata = entry.metadata()?;
        bytes += if metadata.is_file() { metadata.len() } else { 0 };
        all.push(Entry { path: entry.path().strip_prefix(root)?.into(), metadata });
        if all.len() > MAX_ENTRIES {
            return Err(too_large(root, &format!("{MAX_ENTRIES} files"), &all));
        } else if bytes > MAX_UNPACKED_BYTES {
            return Err(too_large(root, &format!("{} MiB", MAX_UNPACKED_BYTES >> 20), &all));
        }
    }
    Ok(all)
}

/// The walk silently ignores one that is not UTF-8, as PowerShell writes it, or that has no line feeds.
fn check_ignore_files(folder: &Path) -> Result<()> {
    for path in [".gitignore", IGNORE_FILE].map(|name| folder.join(name)) {
        let (fault, remedy) = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::InvalidData => ("is not UTF-8", "as UTF-8"),
            Ok(text) if text.lines().any(|line| line.contains('\r')) => {
                ("has lines that end in a bare carriage return", "with line feeds")
            }
            _ => continue,
        };
        bail!("{} {fault}, so what it names would be sent; save it {remedy}", path.display());
    }
    Ok(())
}

fn append(
    archive: &mut tar::Builder<GzEncoder<Vec<u8>>>,
    path: &Path,
    entry: &Entry,
) -> Result<()> {
    let (metadata, mut header) = (&entry.metadata, Header::new_gnu());
    // The job's user is another, and owns all of it.
    header.set_mode(metadata.mode() & 0o777);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(metadata.mtime().max(0) as u64);
    header.set_size(0);
    if metadata.is_symlink() {
        let target = fs::read_link(path)?;
        let ups = target.components().take_while(|part| part.as_os_str() == "..").count();
        if target.is_absolute() || ups >= entry.path.components().count() {
            output::warn(format_args!(
                "{} is sent as a link to {}, which is not sent",
                path.display(),
                target.display()
            ));
        }
        header.set_entry_type(EntryType::Symlink);
        archive.append_link(&mut header, &entry.path, target)?;
    } else if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        archive.append_data(&mut header, &entry.path, std::io::empty())?;
    } else if metadata.is_file() {
        // It may be growing or shrinking, and the header must say what follows.
        let mut content = Vec::new();
        File::open(path)?.take(metadata.len()).read_to_end(&mut content)?;
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, &entry.path, &content[..])?;
    } else {
        output::warn(format_args!(
            "{} is left out, as it is no file, folder or link",
            path.display()
        ));
    }
    Ok(())
}

fn too_large(root: &Path, limit: &str, entries: &[Entry]) -> anyhow::Error {
    let mut by_top = BTreeMap::<_, (u64, usize)>::new();
    for Entry { path, metadata } in entries.iter().filter(|each| each.metadata.is_file()) {
        let (bytes, files) = by_top.entry(path.iter().next().unwrap_or_default()).or_default();
        (*bytes, *files) = (*bytes + metadata.len(), *files + 1);
    }
    let mut largest = Vec::from_iter(by_top);
    largest.sort_by_key(|(_, (bytes, files))| {
        Reverse(if entries.len() > MAX_ENTRIES { *files as u64 } else { *bytes })
    });
    let named = largest.iter().take(LARGEST_NAMED).map(|(name, (bytes, files))| {
        format!(
            "{} ({} KiB, {})",
            name.display(),
            bytes.div_ceil(1024),
            crate::render::counted(*files, "file")
        )
    });
    anyhow!(
        "{} has more than {limit}. The largest parts are {}. Name what the job does not need in {IGNORE_FILE}, and put data on a volume",
        root.display(),
        Vec::from_iter(named).join(", ")
    )
}
