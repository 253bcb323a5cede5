//! Every kind that berth reads: its own, operators' workloads, devices, and what `import` takes.
//! A change of bytes seldom leaves YAML whole, so the mutator changes one value of an object.
#![no_main]

use berth_files::{Input, Source, documents};
use berth_task_kinds::privacy::{Books, PrivacyLedger};
use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use serde_json::{Value, json};

fn source(bytes: &[u8]) -> Source {
    Source { name: "input".into(), text: String::from_utf8_lossy(bytes).into(), in_folder: false }
}

fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (key, inner) in fields {
                let key = key.replace('~', "~0").replace('/', "~1");
                pointers(inner, format!("{own}/{key}"), all);
            }
        }
        Value::Array(items) => {
            for (index, inner) in items.iter().enumerate() {
                pointers(inner, format!("{own}/{index}"), all);
            }
        }
        _ => {}
    }
    all.push(own);
}

fn extreme(random: &mut Rng) -> Value {
    let numbers = json!([0, -1, 1e-300, 1e300, i32::MAX, u32::MAX, i64::MAX, u64::MAX]);
    let others = json!([null, true, [], {}, "", "0", "-1", "9Ei", "1e30", "99999999999d", "é"]);
    let all = if random.bool() { numbers } else { others };
    all[random.usize(..all.as_array().map_or(1, Vec::len))].clone()
}

fn with_other_bytes(text: &str) -> String {
    let (mut bytes, room) = (text.as_bytes().to_vec(), text.len() + 16);
    bytes.resize(room, 0);
    let length = fuzzer_mutate(&mut bytes, text.len(), room);
    String::from_utf8_lossy(&bytes[..length]).into()
}

fn change_one_value(objects: &mut Value, random: &mut Rng) -> Option<()> {
    let mut all = Vec::new();
    pointers(objects, String::new(), &mut all);
    let another = objects.pointer(random.choice(&all)?)?.clone();
    match (objects.pointer_mut(random.choice(&all)?)?, random.u8(..4)) {
        (value, 0) => *value = another,
        (Value::String(text), 1 | 2) => *text = with_other_bytes(text),
        (Value::Array(items), 1 | 2) => items.push(random.choice(&*items)?.clone()),
        (Value::Object(fields), 1 | 2) => {
            let key = random.choice(fields.keys())?.clone();
            fields.remove(&key);
        }
        (value, _) => *value = extreme(random),
    }
    Some(())
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let all = documents(&source(&data[..size])).unwrap_or_default();
    let mut objects = Value::from_iter(all.into_iter().map(|each| each.object));
    change_one_value(&mut objects, &mut Rng::with_seed(seed.into()));
    let text = objects.to_string();
    if text.len() > max_size {
        return size.min(max_size);
    }
    data[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let sources = [source(bytes)];
    _ = documents(&sources[0]).and_then(berth_import::import);
    let Ok(input) = Input::read(&sources) else { return };
    input.engine(0).next(0);
    for budgets in input.privacy_budgets.values() {
        let books = Books::new(&PrivacyLedger::default(), budgets, Default::default());
        for (task, _) in &input.tasks {
            books.verdict(task, 0);
        }
    }
});
