//! The bill: the ledgers' rows, added up by some of their fields.

use std::collections::BTreeMap;

use jiff::civil::Date;

use crate::ledger::{Payer, Row};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dimension {
    Tenant,
    User,
    Flavor,
    Day,
}

impl Dimension {
    pub const ALL: [Self; 4] = [Self::Tenant, Self::User, Self::Flavor, Self::Day];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::User => "user",
            Self::Flavor => "flavor",
            Self::Day => "day",
        }
    }

    fn value(self, day: Date, payer: &Payer) -> String {
        match self {
            Self::Tenant => payer.tenant.clone(),
            Self::User => payer.user.clone(),
            Self::Flavor => payer.flavor.clone(),
            Self::Day => day.to_string(),
        }
    }
}

/// One value for each dimension, and the sum of the rows that have those.
pub type Line = (Vec<String>, Row);

/// In order of the dimensions' values.
pub fn summarize<'a>(
    rows: impl IntoIterator<Item = (Date, &'a Row)>,
    by: &[Dimension],
) -> Vec<Line> {
    let mut lines: BTreeMap<Vec<String>, Row> = BTreeMap::new();
    for (day, row) in rows {
        let values = by.iter().map(|dimension| dimension.value(day, &row.payer)).collect();
        lines.entry(values).or_default().add(row);
    }
    lines.into_iter().collect()
}
