//! The three ways in which a pod names its gang.

use berth_engine::Membership;

use crate::{FieldError, Metadata};

pub const GANG_ANNOTATION: &str = "berth.dev/gang";
/// How many of its pods must start together.
pub const GANG_SIZE_ANNOTATION: &str = "berth.dev/gang-size";

const POD_GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";
const VOLCANO_ANNOTATION: &str = "scheduling.k8s.io/group-name";
const MAX_SIZE: u32 = 100_000;

pub fn membership(pod: &Metadata) -> Result<Option<Membership>, FieldError> {
    let annotation = |key: &str| {
        pod.annotations.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())
    };
    let wrong = |problem: String| FieldError::new("metadata.annotations", problem);
    let (name, size) = match (annotation(GANG_ANNOTATION), annotation(GANG_SIZE_ANNOTATION)) {
        (Some(name), Some(size)) if name.len() <= 253 => {
            let number = size.parse().ok().filter(|size| (1..=MAX_SIZE).contains(size));
            (Some(name), Some(number.ok_or_else(|| wrong(format!("{GANG_SIZE_ANNOTATION} is {size:?}, not a number of pods from 1 to {MAX_SIZE}")))?))
        }
        (None, None) => {
            let label =
                pod.labels.get(POD_GROUP_LABEL).map(String::as_str).filter(|name| !name.is_empty());
            (label.or(annotation(VOLCANO_ANNOTATION)), None)
        }
        _ => {
            return Err(wrong(format!(
                "a gang needs both {GANG_ANNOTATION}, a name of up to 253 characters, and {GANG_SIZE_ANNOTATION}"
            )));
        }
    };
    Ok(name.map(|name| Membership {
        name: name.to_owned(),
        size,
        owner: pod.controller_uid().to_owned(),
    }))
}
