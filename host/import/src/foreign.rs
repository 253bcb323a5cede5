//! An object of another program. Its fields are taken out as they are read, so what is left was not carried over.

use std::fmt::Display;

use berth_files::{Document, InputError};
use berth_objects::json::text;
use berth_objects::{DEFAULT_NAMESPACE, Metadata, decode};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) struct Foreign {
    pub place: String,
    pub group: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
    pub status: Value,
    /// The object as it was given.
    whole: Value,
    spec: Value,
    is_read: bool,
    notes: Vec<String>,
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

impl Foreign {
    /// Of two objects with one name, the later counts, as it would if both were applied.
    pub fn read_all(documents: Vec<Document>) -> Result<Vec<Self>, InputError> {
        let mut all: Vec<Self> = Vec::new();
        for document in documents {
            let mut object = Self::read(document)?;
            if let Some(earlier) = all.iter_mut().find(|own| own.id() == object.id()) {
                if earlier.spec != object.spec {
                    object.note(format_args!("it replaces {}", earlier.place));
                }
                *earlier = object;
            } else {
                all.push(object);
            }
        }
        Ok(all)
    }

    fn read(Document { place, object, .. }: Document) -> Result<Self, InputError> {
        if !(object["kind"].is_string() && object["apiVersion"].is_string()) {
            return Err(InputError::new(place, "it needs an apiVersion and a kind"));
        }
        let metadata = Metadata::of(&object).map_err(|error| InputError::new(&place, error))?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE);
        Ok(Self {
            place,
            group: text(&object["apiVersion"]).split('/').next().unwrap_or_default().into(),
            kind: text(&object["kind"]),
            name: metadata.name,
            namespace: namespace.into(),
            status: object["status"].clone(),
            spec: object["spec"].clone(),
            whole: object,
            is_read: false,
            notes: Vec::new(),
        })
    }

    fn id(&self) -> [&str; 4] {
        [&self.group, &self.kind, &self.namespace, &self.name]
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn whole(&self) -> &Value {
        &self.whole
    }

    /// For an object that serves another, so that none of its fields needs a note.
    pub fn use_whole(&mut self) -> &Value {
        self.is_read = true;
        self.spec = Value::Null;
        &self.whole
    }

    /// One note then stands for all of its fields.
    pub fn leave_out(&mut self, reason: impl Display) {
        self.use_whole();
        self.note(format_args!("it is left out, because {reason}"));
    }

    /// The field of its spec at a dotted path.
    pub fn take<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>, InputError> {
        self.is_read = true;
        let Some(json) = self.spec.pointer_mut(&pointer(path)).map(Value::take) else {
            return Ok(None);
        };
        let read = (!json.is_null()).then(|| decode(&json)).transpose();
        read.map_err(|error| self.error(error.under(&format!("spec.{path}"))))
    }

    /// For a field that needs no note if it asks for what berth does anyway.
    pub fn take_if(&mut self, path: &str, wanted: impl Into<Value>) -> bool {
        let wanted = wanted.into();
        let field = self.spec.pointer_mut(&pointer(path)).filter(|json| **json == wanted);
        field.map(Value::take).is_some()
    }

    pub fn note(&mut self, text: impl Display) {
        self.notes.push(format!("{}: {text}", self.place));
    }

    pub fn error(&self, problem: impl ToString) -> InputError {
        InputError::new(&self.place, problem)
    }

    pub fn into_notes(mut self) -> Vec<String> {
        let mut left = Vec::new();
        list_fields(&self.spec, "spec", &mut left);
        if !self.is_read {
            self.note("it is not a queue or part of a ValidatingAdmissionPolicy, and is left out");
        } else if !left.is_empty() {
            self.note(format_args!("not carried over: {}", left.join(", ")));
        }
        self.notes
    }
}

fn list_fields(json: &Value, path: &str, fields: &mut Vec<String>) {
    match json {
        Value::Null => {}
        Value::Array(items) if items.is_empty() => {}
        Value::Object(all) => {
            all.iter().for_each(|(key, own)| list_fields(own, &format!("{path}.{key}"), fields));
        }
        _ => fields.push(path.into()),
    }
}
