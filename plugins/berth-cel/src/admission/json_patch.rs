//! Applies a JSON Patch (RFC 6902) here, so that the next rule sees its result.

use std::slice;

use berth_sdk::Json;
use json_patch::PatchOperation;

/// Each `copy` could double the object. An API server stores nothing larger than this.
const MAX_COPIED_BYTES: usize = 3 << 20;

/// `None` if a `test` fails, which in Kubernetes skips the patch and is no error.
pub fn apply(object: &Json, operations: Vec<Json>) -> Result<Option<Json>, String> {
    let mut patched = object.clone();
    let mut copied_bytes = 0;
    for (at, written) in operations.into_iter().enumerate() {
        let operation: PatchOperation = serde_json::from_value(written)
            .map_err(|error| format!("operation {at} is no JSONPatch: {error}"))?;
        match &operation {
            PatchOperation::Test(test) => {
                // A missing field is equal to null, as it is there.
                if patched.pointer(test.path.as_str()).unwrap_or(&Json::Null) != &test.value {
                    return Ok(None);
                }
                continue;
            }
            PatchOperation::Add(add) if is_in_its_list(&patched, add.path.as_str(), &add.value) => {
                continue;
            }
            PatchOperation::Copy(copy) => {
                let source = patched.pointer(copy.from.as_str());
                copied_bytes += source.map_or(0, |source| source.to_string().len());
                if copied_bytes > MAX_COPIED_BYTES {
                    return Err(format!("it copies more than {MAX_COPIED_BYTES} bytes"));
                }
            }
            _ => {}
        }
        if let Err(error) = json_patch::patch_unsafe(&mut patched, slice::from_ref(&operation)) {
            let path = operation.path();
            return Err(format!(
                "operation {at} on {path}: {}; test with has(), or add its parent first",
                error.kind
            ));
        }
    }
    if !patched.is_object() {
        return Err("the patch leaves no object; give each operation the path of a field".into());
    }
    Ok(Some(patched))
}

/// A rule is run again on its own result, and must not add an item a second time.
fn is_in_its_list(object: &Json, path: &str, item: &Json) -> bool {
    let parent = path.rsplit_once('/').and_then(|(parent, _)| object.pointer(parent));
    parent.and_then(Json::as_array).is_some_and(|items| items.contains(item))
}
