//! A Task's parameters as the arguments of its command, also where a shell stands in between.

use berth_objects::json::{items, push, text};
use berth_objects::{FieldError, literal};
use serde_json::Value;

use super::Task;

/// With any of these in it, a line has no one end that arguments clearly belong at.
const COMPOUNDING: [char; 9] = [';', '&', '|', '\n', '#', '(', ')', '`', '\\'];

/// As in `sh -c LINE`.
struct ShellLine {
    shell: String,
    line: String,
    /// The container's field that has the line, and its place there.
    place: (&'static str, usize),
    is_the_last_word: bool,
}

fn is_a_shell(program: &str) -> bool {
    matches!(program.rsplit('/').next(), Some("sh" | "ash" | "bash" | "dash" | "ksh" | "zsh"))
}

fn reads_its_arguments(script: &str) -> bool {
    let names_one = |after: &str| {
        let name = after.strip_prefix('{').unwrap_or(after);
        name.starts_with(|c: char| matches!(c, '@' | '*' | '1'..='9'))
    };
    script.contains("getopts") || script.split('$').skip(1).any(names_one)
}

impl ShellLine {
    fn of(container: &Value) -> Option<Self> {
        let words = Vec::from_iter(["command", "args"].into_iter().flat_map(|field| {
            items(&container[field]).enumerate().map(move |(at, word)| ((field, at), text(word)))
        }));
        let shell = words.iter().position(|(_, word)| is_a_shell(word))?;
        let mut flags = words[shell + 1..].iter().take_while(|(_, word)| word.starts_with('-'));
        let flag = flags.position(|(_, word)| !word.starts_with("--") && word.ends_with('c'))?;
        let at = shell + flag + 2;
        let (place, line) = words.get(at)?.clone();
        let shell = words[shell].1.clone();
        Some(Self { shell, line, place, is_the_last_word: at + 1 == words.len() })
    }

    fn is_one_command(&self) -> bool {
        !self.line.trim_end().replace("2>&1", "").replace("\\\n", " ").contains(COMPOUNDING)
    }
}

impl Task {
    fn shell_line(&self) -> Option<ShellLine> {
        let container = &self.spec.template["spec"]["containers"][0];
        ShellLine::of(container).filter(|_| self.spec.entrypoint.is_none())
    }

    pub(crate) fn take_parameters(&mut self) {
        if self.spec.parameters.is_empty() {
            return;
        }
        let shell_line = self.shell_line();
        let container = &mut self.spec.template["spec"]["containers"][0];
        // Under release 0.1.0 a line could read its first parameter as $0, and such a line still can.
        let reads_its_name = |own: &ShellLine| own.line.contains("$0") || own.line.contains("${0");
        if let Some(own) = shell_line.filter(|own| !reads_its_name(own)) {
            if !reads_its_arguments(&own.line) && own.is_one_command() {
                let (field, at) = own.place;
                container[field][at] = format!("{} \"$@\"", own.line.trim_end()).into();
            }
            // A shell takes the first argument after the line for its own name.
            if own.is_the_last_word {
                push(&mut container["args"], own.shell.into());
            }
        }
        for (name, value) in std::mem::take(&mut self.spec.parameters) {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            push(&mut container["args"], literal(&format!("--{name}={value}")).into());
        }
    }

    /// For a Task that has parameters: refuses a command that would never see them.
    pub fn check_parameters_arrive(&self) -> Result<(), FieldError> {
        let is_for_a_shell = |script: &str| {
            let first = script.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
            first.strip_prefix("#!").is_none_or(|rest| rest.split_whitespace().any(is_a_shell))
        };
        let problem = match (&self.spec.entrypoint, self.shell_line()) {
            _ if self.spec.replicas() == 0 => {
                "it has no ranks to give them to; set replicas to 1 or more"
            }
            (Some(script), _) if is_for_a_shell(script) && !reads_its_arguments(script) => {
                r#"they become arguments, which its entrypoint never reads; put "$@" where they belong, as in `python train.py "$@"`"#
            }
            (_, Some(own)) if !reads_its_arguments(&own.line) && !own.is_one_command() => {
                r#"they become arguments, and its shell line has several commands; put "$@" where they belong, as in `cd src && python train.py "$@"`"#
            }
            _ => return Ok(()),
        };
        Err(FieldError::new("spec.parameters", problem))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn words(command: Value, args: Value) -> Result<String, FieldError> {
        let container = json!({"name": "main", "command": command, "args": args});
        let spec =
            json!({"parameters": {"lr": 0.1}, "template": {"spec": {"containers": [container]}}});
        let task = Task::parse(&json!({"metadata": {"name": "t"}, "spec": spec}))?;
        task.check_parameters_arrive()?;
        let container = &task.spec.template["spec"]["containers"][0];
        let all = items(&container["command"]).chain(items(&container["args"]));
        Ok(Vec::from_iter(all.map(text)).join("|"))
    }

    #[test]
    fn parameters_reach_the_program_behind_a_shell_or_are_refused() {
        for (command, args, expected) in [
            (json!(["python", "t.py"]), json!(null), "python|t.py|--lr=0.1"),
            (json!(["python", "-c", "code"]), json!(null), "python|-c|code|--lr=0.1"),
            (json!(["sh", "t.sh", "-c", "x"]), json!(null), "sh|t.sh|-c|x|--lr=0.1"),
            (json!(["sh", "-c", "t 2>&1"]), json!(null), r#"sh|-c|t 2>&1 "$@"|sh|--lr=0.1"#),
            (json!(["bash", "-lc"]), json!(["t\n"]), r#"bash|-lc|t "$@"|bash|--lr=0.1"#),
            (json!(["sh", "-c", "a $*; b"]), json!(null), "sh|-c|a $*; b|sh|--lr=0.1"),
            (json!(["sh", "-c", "a ${1}", "me"]), json!(null), "sh|-c|a ${1}|me|--lr=0.1"),
            (json!(["sh", "-c", "a $0 $@"]), json!(null), "sh|-c|a $0 $@|--lr=0.1"),
        ] {
            assert_eq!(words(command, args).unwrap(), expected);
        }
        for line in ["cd src && t", "t | tee log", "t # note", "a\nb"] {
            let error = words(json!(["sh", "-c", line]), json!(null)).unwrap_err();
            assert_eq!(error.path, "spec.parameters", "{line}");
        }
    }
}
