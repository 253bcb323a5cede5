//! `berth catalogue`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_objects::{API_VERSION, Kind};
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::catalogue::{self, Algorithm, KINDS, TEAM_KINDS};
use serde_json::{Value, json};

use crate::cli::{Catalogue, Edit, Owner};
use crate::{output, render};

/// No file that is larger can be stored, so none is read.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn run(
    Catalogue { edit, output }: Catalogue,
    namespace: &str,
    client: &dyn Remote,
) -> Result<()> {
    let entry = |kind: Kind, name: &str, Owner { team }: Owner| {
        let kind = match (kind, team) {
            (Kind::Algorithm | Kind::TeamAlgorithm, true) => Kind::TeamAlgorithm,
            (Kind::Dataset | Kind::TeamDataset, true) => Kind::TeamDataset,
            (_, true) => {
                bail!("a team can have only datasets and algorithms of its own; leave out --team")
            }
            (kind, false) => kind,
        };
        Ok(ObjectName::new(kind, namespace, name))
    };
    match edit {
        None => {
            let all = list(namespace, client)?;
            all.is_empty().then(|| {
                output::note(
                    "The catalogue is empty. `berth catalogue set` and `berth apply` add to it.",
                )
            });
            let tables = render::objects(&all, false, true);
            output::show(output.format, &berth_server::list(all), || tables)
        }
        Some(Edit::Set { kind, name, fields, owner }) => {
            let kind = Kind::from_word(&kind)
                .filter(|own| KINDS.contains(own) || TEAM_KINDS.contains(own))
                .context("the kinds are accelerator, image, dataset and algorithm")?;
            let patches = fields
                .iter()
                .map(|field| patch(field).with_context(|| field.clone()))
                .collect::<Result<Vec<_>>>()?;
            edit_entry(&entry(kind, &name, owner)?, client, |spec| {
                patches.iter().for_each(|patch| json_patch::merge(spec, patch))
            })
        }
        Some(Edit::Upload { algorithm, path, owner }) => {
            let (files, name) = (read_code(&path)?, entry(Kind::Algorithm, &algorithm, owner)?);
            match client.get(&name) {
                Err(error @ ClientError::NotFound(_)) => {
                    bail!(
                        "{error}; `berth catalogue set` adds one, and --team names your team's own"
                    )
                }
                other => other?,
            };
            edit_entry(&name, client, |spec| spec["files"] = json!(files))
        }
        Some(Edit::Download { algorithm, folder, owner }) => {
            download(&client.get(&entry(Kind::Algorithm, &algorithm, owner)?)?, &folder)
        }
    }
}

/// A user may have the right to the platform's entries alone, or to the team's alone.
fn list(namespace: &str, client: &dyn Remote) -> Result<Vec<Value>> {
    let all_of = |kinds: &[Kind]| {
        let lists = kinds.iter().map(|kind| client.list(*kind, Some(namespace)));
        lists.collect::<Result<Vec<_>, _>>().map(|lists| lists.concat())
    };
    let own = all_of(&TEAM_KINDS).unwrap_or_default();
    match all_of(&KINDS) {
        Ok(shared) => Ok([shared, own].concat()),
        Err(error) if own.is_empty() => Err(error.into()),
        Err(error) => {
            output::warn(format_args!("the platform's entries are left out: {error}"));
            Ok(own)
        }
    }
}

fn patch(field: &str) -> Result<Value> {
    let (path, written) = field.split_once('=').context("write FIELD=VALUE")?;
    // What is left may be a key with dots of its own, such as a label's.
    let steps = Vec::from_iter(path.splitn(if path.starts_with("volume.") { 3 } else { 2 }, '.'));
    let is_text = !["shapes", "tolerations", "command", "volume"].contains(&steps[0])
        && !written.starts_with('{');
    let value = match written {
        "" | "null" => Value::Null,
        text if is_text => text.into(),
        words if steps == ["command"] && !words.starts_with('[') => {
            words.split_whitespace().collect()
        }
        yaml => serde_saphyr::from_str(yaml)?,
    };
    Ok(steps.iter().rfold(value, |inner, step| json!({*step: inner})))
}

fn edit_entry(
    name: &ObjectName,
    client: &dyn Remote,
    change: impl FnOnce(&mut Value),
) -> Result<()> {
    let kind = name.kind;
    let stored = match client.get(name) {
        Err(ClientError::NotFound(_)) => None,
        other => Some(other?),
    };
    let mut entry = json!({"apiVersion": API_VERSION, "kind": kind.name(), "metadata": {"name": name.name}, "spec": {}});
    if kind.is_namespaced() {
        entry["metadata"]["namespace"] = name.namespace.as_str().into();
    }
    for own in stored.iter() {
        entry["spec"] = own["spec"].clone();
    }
    change(&mut entry["spec"]);
    catalogue::Catalogue::default().add(kind, &entry).with_context(|| name.to_string())?;
    match &stored {
        None => client.apply(&entry).map(drop)?,
        Some(old) => client.merge(name, &json!({"metadata": {"resourceVersion": old["metadata"]["resourceVersion"]}, "spec": difference(&old["spec"], &entry["spec"])}))?,
    }
    Ok(output::print(&[format!(
        "{name} {}",
        if stored.is_some() { "configured" } else { "created" }
    )])?)
}

/// As a merge patch, which also removes fields that somebody else has set.
fn difference(old: &Value, new: &Value) -> Value {
    match (old, new) {
        (Value::Object(before), Value::Object(after)) => before
            .keys()
            .chain(after.keys())
            .map(|key| (key, difference(&old[key], &new[key])))
            .collect(),
        _ => new.clone(),
    }
}

/// Hidden files and Python's caches are left out.
fn read_code(root: &Path) -> Result<BTreeMap<String, String>> {
    let is_code = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !(entry.file_name().as_encoded_bytes().starts_with(b".")
                || entry.file_name() == "__pycache__"
                || entry.path().extension().is_some_and(|own| own == "pyc"))
    };
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_code) {
        // Its message has its cause already.
        let entry = entry.map_err(|error| anyhow!("{error}"))?;
        let (path, name) = (
            entry.path(),
            if entry.depth() == 0 {
                Path::new(entry.file_name())
            } else {
                entry.path().strip_prefix(root)?
            },
        );
        if entry.file_type().is_file() {
            ensure!(
                entry.metadata()?.len() <= MAX_FILE_BYTES,
                "{} is too large for code; put it in an image or a dataset",
                path.display()
            );
            let text = fs::read_to_string(path).with_context(|| {
                format!(
                    "cannot read {} as text; put other files in an image or a dataset",
                    path.display()
                )
            })?;
            files.insert(name.to_string_lossy().into_owned(), text);
        }
    }
    ensure!(!files.is_empty(), "{} holds no files", root.display());
    Ok(files)
}

fn download(object: &Value, folder: &Path) -> Result<()> {
    // Parsing it refuses any path that would leave the folder.
    let files = Algorithm::parse(object)?.files;
    ensure!(!files.is_empty(), "it has no code; `berth catalogue upload` gives it some");
    ensure!(
        fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none()),
        "{} is not empty; name a new or empty folder",
        folder.display()
    );
    for (name, text) in files {
        let path = folder.join(name);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, text))
            .with_context(|| path.display().to_string())?;
        output::print(&[path.display().to_string()])?;
    }
    Ok(())
}
