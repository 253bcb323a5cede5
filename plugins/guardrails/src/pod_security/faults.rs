//! Collects what a pod must change, and words it.
//!
//! The host cuts a refusal at 1,024 bytes, and an ordinary container breaks four rules of the
//! restricted level. So all the containers that need one change are named in one text.

use std::mem::discriminant;

#[derive(Clone, Copy, PartialEq)]
pub enum Subject<'a> {
    Pod,
    Container(&'a str),
    Volume(&'a str),
}

struct Fault<'a> {
    /// The first subject, whose sort the others share.
    first: Subject<'a>,
    others: Vec<Subject<'a>>,
    remedy: String,
}

#[derive(Default)]
pub struct Faults<'a>(Vec<Fault<'a>>);

impl<'a> Faults<'a> {
    /// `remedy` names the field and the value to use.
    pub fn add(&mut self, subject: Subject<'a>, remedy: impl Into<String>) {
        let remedy = remedy.into();
        let alike = self.0.iter_mut().find(|fault| {
            fault.remedy == remedy && discriminant(&fault.first) == discriminant(&subject)
        });
        let Some(fault) = alike else {
            self.0.push(Fault { first: subject, others: Vec::new(), remedy });
            return;
        };
        if fault.first != subject && !fault.others.contains(&subject) {
            fault.others.push(subject);
        }
    }

    pub fn into_texts(self) -> Vec<String> {
        self.0.iter().map(Fault::text).collect()
    }
}

impl Fault<'_> {
    fn text(&self) -> String {
        let (noun, first) = match self.first {
            Subject::Pod => return format!("pod: {}", self.remedy),
            Subject::Container(name) => ("container", name),
            Subject::Volume(name) => ("volume", name),
        };
        let mut names = format!("{first:?}");
        for other in &self.others {
            if let Subject::Container(name) | Subject::Volume(name) = other {
                names += &format!(", {name:?}");
            }
        }
        let plural = if self.others.is_empty() { "" } else { "s" };
        format!("{noun}{plural} {names}: {}", self.remedy)
    }
}
