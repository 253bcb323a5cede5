//! The flags on the bill: those of `berth usage`, and those by which `serve` keeps it.

use berth_accounting::{Dimension, Settings};
use clap::{Args, ValueEnum, value_parser};
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::values::at_least_a_second;

#[derive(Args)]
#[command(next_help_heading = "The bill")]
pub struct Accounting {
    /// How often the bill, budgets and past use are brought up to date
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = at_least_a_second)]
    pub bill_interval: u64,
    /// How many days of the bill are kept
    #[arg(long, value_name = "COUNT", default_value_t = Settings::default().days_kept, value_parser = value_parser!(u64).range(92..=3660))]
    pub bill_days: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum BillFormat {
    Text,
    Csv,
    Json,
}

#[derive(Args)]
pub struct Bill {
    /// What to add up by: tenant, user, flavor or day
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',', default_value = "tenant", value_parser = dimension)]
    pub by: Vec<Dimension>,
    /// The first day in UTC, such as 2027-01-01, or 7d for that long ago [default: the first that is kept]
    #[arg(long, value_name = "DAY", value_parser = day)]
    pub since: Option<Date>,
    /// The last day in UTC, which counts too [default: today]
    #[arg(long, value_name = "DAY", value_parser = day)]
    pub until: Option<Date>,
    /// Only this tenant and those below it
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<String>,
    /// The format of the output
    #[arg(short = 'o', long = "output", value_enum, ignore_case = true, default_value = "text")]
    pub format: BillFormat,
}

fn dimension(text: &str) -> Result<Dimension, String> {
    let known = Dimension::ALL.into_iter().find(|own| own.name().eq_ignore_ascii_case(text.trim()));
    known.ok_or_else(|| format!("write one of {}", Dimension::ALL.map(Dimension::name).join(", ")))
}

fn day(text: &str) -> Result<Date, &'static str> {
    let moment = super::proof::moment(text).ok();
    let instant = moment.and_then(|ms| jiff::Timestamp::from_millisecond(ms as i64).ok());
    let of_moment = instant.map(|own| TimeZone::UTC.to_datetime(own).date());
    of_moment.or(text.parse().ok()).ok_or("write a day like 2027-01-02, or 7d for that long ago")
}
