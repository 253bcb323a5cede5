//! An array: one Task that stands for many, which differ in their index and their parameters.

use std::collections::{BTreeMap, BTreeSet};

use berth_objects::{API_VERSION, FieldError, Kind, schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{PARENTS_ANNOTATION, Parameters, Phase, Status, Task, plain_name};

/// On an element and its pods: the array's [`plain_name`], its uid, and the element's index.
pub const ARRAY_LABEL: &str = "berth.dev/array";
pub const ARRAY_UID_LABEL: &str = "berth.dev/array-uid";
pub const INDEX_LABEL: &str = "berth.dev/index";

const MAX_ELEMENTS: usize = 1000;
const MAX_INDEX: u32 = 9_999_999;
/// Of all elements' points of the grid, which stand in the array's status.
const MAX_POINTS_BYTES: usize = 256 << 10;
/// The array itself sees to these.
const NOT_FOR_ELEMENTS: [&str; 4] = ["array", "after", "parents", "ttlSecondsAfterFinished"];

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Array {
    /// The indices of the elements, such as 0-19, 1,5,9 or 0-30:10. Each element finds its own in
    /// $BERTH_INDEX.
    indices: Option<String>,
    /// The values to try for each parameter, with one element for each combination. Give either a
    /// grid or indices.
    grid: BTreeMap<String, Vec<Value>>,
    /// The most elements that wait or run at one time; all by default.
    #[schemars(range(min = 1))]
    pub parallelism: Option<u32>,
}

/// One run of an array.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Element {
    pub index: u32,
    /// The element's values of the grid's parameters.
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    #[schemars(with = "schema::AnyObject")]
    pub parameters: Parameters,
    pub phase: Phase,
    /// The name of the element's Task, once its turn has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The uid of the element's Task, once berth has seen it. No other Task is made for the element
    /// after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// How long the element ran, in milliseconds.
    pub duration_ms: u64,
    /// The JSON that the element's rank 0 reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// Reads Slurm's form, such as `0-3,7,10-30:10`.
pub fn parse_indices(text: &str) -> Result<Vec<u32>, String> {
    let mut all = BTreeSet::new();
    for part in text.split(',').map(str::trim) {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [Ok(first), Ok(last), Ok(step @ 1..)] =
            [first, last, step].map(|number| number.trim().parse::<u32>())
        else {
            return Err(format!("{part:.40?} is no index or range; write 0-19, 1,5,9 or 0-30:10"));
        };
        if first > last || last > MAX_INDEX {
            return Err(format!("{part} must run upwards, to at most {MAX_INDEX}"));
        }
        for index in (first..=last).step_by(step as usize) {
            if !all.insert(index) {
                return Err(format!("index {index} is named twice"));
            } else if all.len() > MAX_ELEMENTS {
                return Err(format!("an array has at most {MAX_ELEMENTS} elements"));
            }
        }
    }
    Ok(all.into_iter().collect())
}

impl Array {
    /// None of them has had its turn. In a grid, the parameter whose name sorts last changes fastest.
    pub fn elements(&self) -> Result<Vec<Element>, FieldError> {
        let element = |index, parameters| Element { index, parameters, ..Element::default() };
        match (&self.indices, self.grid.is_empty()) {
            (Some(text), true) => {
                let all =
                    parse_indices(text).map_err(|why| FieldError::new("array.indices", why))?;
                Ok(all.into_iter().map(|index| element(index, Parameters::new())).collect())
            }
            (None, false) => {
                let points = self.points().map_err(|why| FieldError::new("array.grid", why))?;
                Ok((0..).zip(points).map(|(index, point)| element(index, point)).collect())
            }
            _ => Err(FieldError::new(
                "array",
                "give either indices or a grid; to repeat each point, add a parameter such as seed",
            )),
        }
    }

    fn points(&self) -> Result<Vec<Parameters>, String> {
        let count = self.grid.values().fold(1, |count, all| all.len().saturating_mul(count));
        if let Some((name, _)) = self.grid.iter().find(|(_, values)| values.is_empty()) {
            return Err(format!("{name} has no values"));
        } else if count > MAX_ELEMENTS {
            return Err(format!("it has {count} points, and an array has at most {MAX_ELEMENTS}"));
        }
        let bytes_of = |(name, values): (&String, &Vec<Value>)| {
            count * name.len() + count / values.len() * json!(values).to_string().len()
        };
        if self.grid.iter().map(bytes_of).sum::<usize>() > MAX_POINTS_BYTES {
            return Err(format!("its points hold more than {} KiB in all", MAX_POINTS_BYTES >> 10));
        }
        let mut points = vec![Parameters::new(); count];
        let mut run = count;
        for (name, values) in &self.grid {
            run /= values.len();
            for (at, point) in points.iter_mut().enumerate() {
                point.insert(name.clone(), values[at / run % values.len()].clone());
            }
        }
        Ok(points)
    }
}

impl Task {
    pub(super) fn check_array(&self) -> Result<(), FieldError> {
        let Some(array) = &self.spec.array else { return Ok(()) };
        array.elements()?;
        if let Some(name) = array.grid.keys().find(|name| self.spec.parameters.contains_key(*name))
        {
            Err(FieldError::new(
                "array.grid",
                format!("{name} is among the parameters too; keep it in only one of the two"),
            ))
        } else if array.parallelism == Some(0) {
            Err(FieldError::new("array.parallelism", "must be at least 1"))
        } else if self.spec.replicas() == 0 {
            Err(FieldError::new(
                "array",
                "its elements need a template and a rank; set replicas to 1 or more",
            ))
        } else {
            Ok(())
        }
    }

    pub fn element_name(&self, index: u32) -> String {
        self.name_of(&index.to_string())
    }

    /// The Task of one element. `spec` is the array's own, as it was written.
    pub fn element(&self, spec: &Value, status: &Status, element: &Element) -> Value {
        let mut spec = spec.clone();
        if let Some(fields) = spec.as_object_mut() {
            fields.retain(|field, _| !NOT_FOR_ELEMENTS.contains(&field.as_str()));
        }
        for (name, value) in &element.parameters {
            spec["parameters"][name] = value.clone();
        }
        let mut metadata = self.own_metadata(self.element_name(element.index));
        metadata["labels"] = json!(self.labels);
        metadata["labels"][ARRAY_LABEL] = plain_name(&self.name).into();
        metadata["labels"][ARRAY_UID_LABEL] = self.uid.as_str().into();
        metadata["labels"][INDEX_LABEL] = element.index.to_string().into();
        // Those of other tools, such as kubectl's copy of the manifest, are about the array alone.
        let berths = self.annotations.iter().filter(|(key, _)| key.starts_with("berth.dev/"));
        metadata["annotations"] = json!(BTreeMap::from_iter(berths));
        if let Some(report) = self.parents_report(status) {
            metadata["annotations"][PARENTS_ANNOTATION] = report.into();
        }
        json!({"apiVersion": API_VERSION, "kind": Kind::Task.name(), "metadata": metadata, "spec": spec})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_are_read_as_slurm_reads_them() {
        assert_eq!(parse_indices("7, 0-2,10-30:10").unwrap(), [0, 1, 2, 7, 10, 20, 30]);
        assert_eq!(parse_indices("1-1000").unwrap().len(), MAX_ELEMENTS);
        for wrong in ["", "3-1", "0-1000", "1,1", "0-9:0", "-1", "a", "0-4294967295", "1%2"] {
            assert!(parse_indices(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_grid_has_each_combination_once() {
        let array: Array =
            berth_objects::decode(&json!({"grid": {"a": [1, 2], "b": ["x", "y", "z"]}})).unwrap();
        let point = |each: &Element| format!("{}{}", each.parameters["a"], each.parameters["b"]);
        let points = Vec::from_iter(array.elements().unwrap().iter().map(point));
        assert_eq!(points.join(" ").replace('"', ""), "1x 1y 1z 2x 2y 2z");
    }
}
