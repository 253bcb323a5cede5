//! The objects that a command names, in kubectl's forms.

use anyhow::{Context, Result};
use berth_objects::Kind;
use berth_server::ObjectName;
use berth_task_kinds::task::task_name;

pub enum Targets {
    Every(Kind),
    Named(Vec<ObjectName>),
}

fn kind(word: &str) -> Result<Kind> {
    Kind::from_word(word.trim_end_matches(".berth.dev")).with_context(|| {
        format!("there is no kind {word:?}; try pods, workloads, tasks, queue, tenants, budgets, credits, clusters, policies, recommendations or nodes")
    })
}

/// A Task goes by its run id too.
fn named(kind: Kind, namespace: &str, name: &str) -> ObjectName {
    ObjectName::new(
        kind,
        namespace,
        &if kind == Kind::Task { task_name(name) } else { name.into() },
    )
}

/// `KIND`, `KIND NAME...` or `KIND/NAME...`.
pub fn parse(words: &[String], namespace: &str) -> Result<Targets> {
    let slashed = |word: &String| {
        let (word, name) =
            word.split_once('/').with_context(|| format!("write {word:?} as KIND/NAME too"))?;
        Ok(named(kind(word)?, namespace, name))
    };
    Ok(match words {
        [word] if !word.contains('/') => Targets::Every(kind(word)?),
        [word, names @ ..] if !word.contains('/') => {
            let kind = kind(word)?;
            Targets::Named(names.iter().map(|name| named(kind, namespace, name)).collect())
        }
        _ => Targets::Named(words.iter().map(slashed).collect::<Result<_>>()?),
    })
}
