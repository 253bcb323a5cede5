//! Two runs side by side, and how well a journal was reproduced.

use std::collections::BTreeMap;

use berth_simulator::{Changed, Comparison, Figure, Reproduction, Summary};

use super::{counted, duration, policy};

/// Of each kind.
const CHANGES_SHOWN: usize = 5;

pub(super) fn policies(side: &Summary) -> String {
    side.policies
        .iter()
        .map(|each| policy(&each.reference))
        .reduce(|all, next| format!("{all}, {next}"))
        .unwrap_or("no policy".into())
}

pub(super) fn amount(figure: &str, value: f64) -> String {
    match figure {
        "cpu" | "memory" | "gpu" => format!("{value:.2}%"),
        "mean_wait" | "longest_wait" if value >= 120.0 => duration(value as u64),
        "mean_wait" | "longest_wait" => format!("{}s", (10.0 * value).round() / 10.0),
        _ => value.to_string(),
    }
}

/// Before, after, and the change.
pub(super) fn cells(&Figure { name, before, after }: &Figure) -> [String; 3] {
    let (sign, size) =
        (if after < before { '-' } else { '+' }, amount(name, (after - before).abs()));
    let change = if size == amount(name, 0.0) { "-".into() } else { format!("{sign}{size}") };
    [amount(name, before), amount(name, after), change]
}

pub(super) fn headline(changes: &[Changed]) -> String {
    let each = by_kind(changes).into_iter().map(|(about, all)| counted(all.len(), about));
    each.reduce(|all, next| format!("{all}, {next}"))
        .map_or("Nothing changes.".into(), |all| format!("What changes: {all}."))
}

pub(super) fn by_kind(changes: &[Changed]) -> BTreeMap<&str, Vec<&Changed>> {
    let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for each in changes.iter() {
        kinds.entry(each.difference.about).or_default().push(each);
    }
    kinds
}

pub fn comparison(
    Comparison { figures, changes, before, after }: &Comparison,
    wide: bool,
) -> Vec<String> {
    let mut lines = vec![
        format!("Before: {}", policies(before)),
        format!("After:  {}", policies(after)),
        "\nFIGURE\tBEFORE\tAFTER\tCHANGE".into(),
    ];
    lines.extend(
        figures.iter().skip(1).map(|each| format!("{}\t{}", each.name, cells(each).join("\t"))),
    );
    lines.push(format!("\n{}", headline(changes)));
    for (about, all) in by_kind(changes) {
        let shown = if wide { all.len() } else { CHANGES_SHOWN.min(all.len()) };
        lines.extend(all[..shown].iter().map(|Changed { namespace, name, difference, why }| {
            format!(
                "  {about} of {namespace}/{name}: {} -> {}{}{why}",
                difference.before,
                difference.after,
                if why.is_empty() { "" } else { ": " }
            )
        }));
        lines.extend(
            (shown < all.len())
                .then(|| format!("  and {} more; `-o wide` lists them", all.len() - shown)),
        );
    }
    let failing = after.policies.iter().filter_map(|each| {
        Some(format!("policy {} failed: {}", each.reference.policy, each.last_failure.as_ref()?))
    });
    lines.extend(
        after
            .warnings
            .iter()
            .take(CHANGES_SHOWN)
            .cloned()
            .chain(failing)
            .map(|warning| format!("Warning: {warning}")),
    );
    lines
}

pub fn reproduction(own: &Reproduction) -> Vec<String> {
    let Reproduction { from, until, runs, differing, skipped, .. } = own;
    let verdict = if *differing == 0 {
        "All came out as recorded".into()
    } else {
        format!("{differing} came out differently")
    };
    let what = format!(
        "{} and {}",
        counted(own.decisions, "decision"),
        counted(own.admissions, "admission")
    );
    let mut lines = vec![format!(
        "Replayed {what} from {from} to {until}, in {}. {verdict}.",
        counted(*runs, "run")
    )];
    lines.extend((*skipped > 0).then(|| {
        format!("Left out {} from before the journal begins.", counted(*skipped, "admission"))
    }));
    lines.extend(own.plugins.iter().map(|each| format!("Policy {}", each.replace('=', "\t"))));
    lines.extend(own.first_differences.iter().take(3).map(|each| {
        format!("\nAt {}\n  recorded: {}\n  replayed: {}", each.time, each.recorded, each.replayed)
    }));
    lines
}
