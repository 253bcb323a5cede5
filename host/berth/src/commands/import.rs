//! `berth import`.

use anyhow::{Result, ensure};
use berth_files::{documents, sources};
use berth_import::{Import, import};

use crate::cli::Files;
use crate::output;

pub fn run(Files { files }: &Files) -> Result<()> {
    let mut all = Vec::new();
    for source in sources(files)? {
        all.extend(documents(&source)?);
    }
    all.iter().flat_map(|document| &document.warning).for_each(output::warn);
    let Import { objects, notes } = import(all)?;
    notes.iter().for_each(output::warn);
    ensure!(
        !objects.is_empty(),
        "there is no queue of Kueue, Volcano or KAI in the input, and no ValidatingAdmissionPolicy that can be carried over"
    );
    Ok(output::write(&serde_saphyr::to_string_multiple(&objects)?)?)
}
