//! Every command and flag, from the parser's own definitions.

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::{code, prose, table};
use crate::cli::Cli;

fn spelling(argument: &Arg) -> String {
    let names = argument.get_value_names().unwrap_or_default().iter().map(ToString::to_string);
    let value = Vec::from_iter(names.filter(|_| argument.get_action().takes_values())).join(" ");
    let short = argument.get_short().map(|own| format!("-{own},"));
    let words =
        short.into_iter().chain(argument.get_long().map(|own| format!("--{own}"))).chain([value]);
    Vec::from_iter(words).join(" ").trim().into()
}

fn row(argument: &Arg) -> [String; 3] {
    let mut help = prose(&argument.get_help().map(ToString::to_string).unwrap_or_default());
    let defaults = argument.get_default_values().iter().filter(|own| !own.is_empty());
    let defaults = defaults.map(|own| code(&own.to_string_lossy()));
    let mut default = Vec::from_iter(defaults).join(", ");
    // A default that the parser does not apply stands at the end of the help.
    if let Some((before, stated)) = help.clone().split_once("[default: ") {
        (help, default) = (before.trim().into(), stated.trim_end_matches(']').into());
    }
    let mut sentences = Vec::from_iter((!help.is_empty()).then_some(help));
    if argument.get_action().takes_values() {
        let choices =
            Vec::from_iter(argument.get_possible_values().iter().map(|own| code(own.get_name())));
        sentences.extend((!choices.is_empty()).then(|| format!("One of {}", choices.join(", "))));
    } else {
        default.clear();
    }
    sentences.extend(argument.get_env().map(|name| format!("Also `${}`", name.display())));
    [code(&spelling(argument)), sentences.join(". "), default]
}

fn flags_of(command: &Command, is_global: bool) -> String {
    let shown = command.get_arguments().filter(|each| {
        let is_help = matches!(each.get_action(), ArgAction::Help | ArgAction::Version);
        !each.is_hide_set() && !is_help && each.is_global_set() == is_global
    });
    table(["Argument", "Meaning", "Default"], &Vec::from_iter(shown.map(row)))
}

fn describe(command: &Command, path: &str, page: &mut String) {
    for inner in
        command.get_subcommands().filter(|own| !own.is_hide_set() && own.get_name() != "help")
    {
        let path = format!("{path} {}", inner.get_name());
        let about = prose(&inner.get_about().map(ToString::to_string).unwrap_or_default());
        *page += &format!("\n## {path}\n\n{about}.\n{}", flags_of(inner, false));
        describe(inner, &path, page);
    }
}

pub(super) fn page() -> String {
    let mut command = Cli::command();
    command.build();
    let mut page = format!(
        "# Commands and flags\n\nThis page lists every command with its flags. [The command line](../cli.md) says \
         which command is for what.\n\n## Flags of every command\n{}",
        flags_of(&command, true)
    );
    describe(&command, "berth", &mut page);
    page
}
