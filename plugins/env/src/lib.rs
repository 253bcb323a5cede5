//! Gives app containers the variables that they do not set themselves, such as NCCL's.

use std::collections::BTreeMap;

use berth_sdk::{Change, ContainerItem, ContainerRole, Inject, Plugin, Review};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defaults {
    env: BTreeMap<String, Value>,
}

impl Plugin for Defaults {
    type Settings = Self;

    fn new(mut settings: Self) -> Result<Self, String> {
        for (name, value) in &mut settings.env {
            match value {
                _ if name.is_empty() || name.contains('=') => {
                    return Err(format!("env: {name:?} is not a variable's name"));
                }
                Value::String(_) => {}
                Value::Number(number) if !number.is_f64() => *value = number.to_string().into(),
                _ => {
                    return Err(format!(
                        "env.{name}: expected text, found {value}; put it in quotes"
                    ));
                }
            }
        }
        Ok(settings)
    }
}

impl Inject for Defaults {
    fn inject(&self, review: &Review) -> Result<Vec<Change>, String> {
        let apps = review.containers.iter().filter(|each| each.role == ContainerRole::App);
        let changes = apps.flat_map(|app| {
            self.env.iter().map(|(name, value)| {
                Change::Env(ContainerItem {
                    container: app.name.clone(),
                    json: json!({"name": name, "value": value}).to_string(),
                    overwrite: false,
                })
            })
        });
        Ok(changes.collect())
    }
}

berth_sdk::export!(Defaults: Inject);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_is_text_and_other_values_need_quotes() {
        assert_eq!(Defaults::from_json(r#"{"env": {"A": 1}}"#).unwrap().env["A"], "1");
        assert!(
            Defaults::from_json(r#"{"env": {"A": true}}"#)
                .err()
                .unwrap()
                .contains("put it in quotes")
        );
    }
}
