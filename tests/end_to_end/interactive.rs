//! Terminals, commands and ports in running jobs. The same steps run on a real kubelet.

use std::process::Command;

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

/// Makes a command of berth's from its words.
pub type Berth<'a> = &'a dyn Fn(&str) -> Command;

pub fn a_shell_has_a_terminal_and_its_end_frees_the_nodes(berth: Berth) {
    let mut terminal = Terminal::start(berth("run -it --run-id shell --workers 2 -- sh"));
    eventually("the session", || terminal.is_raw());
    let has_rows = |terminal: &mut Terminal, rows: u32| {
        eventually(&format!("{rows} rows"), || {
            terminal.type_in("echo rank $BERTH_RANK has $(busybox stty size)\r");
            terminal.screen().contains(&format!("rank 0 has {rows} 80"))
        })
    };
    has_rows(&mut terminal, 24);
    terminal.set_rows(50);
    has_rows(&mut terminal, 50);
    terminal.type_in("sh -c 'echo $((1 + 1)) asleep; exec sleep 600'\r");
    terminal.shows("2 asleep");
    terminal.type_in("\x03");
    eventually("Ctrl-C to end only that", || {
        terminal.type_in("echo $((2 + 1)) awake\r");
        terminal.screen().contains("3 awake")
    });

    let script = "echo $BERTH_RANK; busybox wc -c; echo problem >&2; exit 4";
    let ran = run(berth("exec shell --rank 1 -i -- sh -c").arg(script), &"x".repeat(300_000));
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(4), "1\n300000\n", "problem\n"));
    assert_has(run(&mut berth("exec shell -- pyton"), "").error(), "pyton");
    assert_has(
        run(&mut berth("exec shell --rank 2 -- true"), "").error(),
        "rank 2 of task/shell is not running",
    );

    terminal.type_in("exit 7\r");
    assert_eq!((terminal.exit_code(), terminal.is_raw()), (Some(7), false));
    assert_has(run(&mut berth("wait shell"), "").stdout, "task/shell was stopped");
}

pub fn a_notebook_is_reached_and_ends_once_nobody_uses_it(berth: Berth) {
    let port = free_port();
    let mut command =
        berth(&format!("run --run-id notebook --forward 0:{port} --idle-timeout 6s --command"));
    command.arg(format!("cd ${{BERTH_WORK_FOLDER:-/}}; busybox seq 100000 > page; trap exit TERM; busybox httpd -f -p 127.0.0.1:{port} & wait"));
    let mut terminal = Terminal::start(command);
    terminal.shows("is running");
    let screen = terminal.screen();
    let address = screen.split(" is at ").nth(1).unwrap().split_whitespace().next().unwrap();
    let lines = || {
        let page =
            plain_agent().get(format!("{address}/page")).call().ok()?.body_mut().read_to_string();
        Some(page.ok()?.lines().count())
    };
    eventually("the page", || lines() == Some(100_000));
    for _ in 0..16 {
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert_eq!(lines(), Some(100_000));
    }
    assert_eq!(terminal.exit_code(), Some(1));
    terminal.shows("task/notebook was stopped: nobody has worked in it for 6s");
}

#[test]
fn a_local_shell_has_a_terminal() {
    if has_programs(&["busybox"]) {
        let daemon = Daemon::start(&[]);
        a_shell_has_a_terminal_and_its_end_frees_the_nodes(&with_data_dir(&daemon));
        assert_eq!(daemon.get(Kind::Task, "shell")["spec"]["idleSeconds"], 3600);
        eventually("its processes to end", || daemon.pods().is_empty());
    }
}

#[test]
fn a_local_terminal_does_not_inherit_ignored_signals() {
    let daemon = Daemon::start(&[]);
    for signal in [Signal::HUP, Signal::INT, Signal::QUIT].map(Signal::as_raw) {
        let berth = daemon.command(&format!("run -it --run-id s{signal} -- sh -c"));
        let mut command = Command::new("sh");
        command.args(["-c", &format!("trap '' {signal}; exec \"$@\""), "sh", BERTH]);
        command.args(berth.get_args()).arg(format!("ulimit -c 0; kill -{signal} $$"));
        assert_eq!(Terminal::start(command).exit_code(), Some(128 + signal));
    }
}

#[test]
fn a_local_notebook_is_reached() {
    if has_programs(&["busybox"]) {
        let daemon = Daemon::start(&[]);
        a_notebook_is_reached_and_ends_once_nobody_uses_it(&with_data_dir(&daemon));
    }
}

#[test]
fn a_command_in_a_session_that_is_left_alone_ends_with_it() {
    let daemon = Daemon::start(&[]);
    with_data_dir(&daemon)("run -dit --run-id held --idle-timeout 4s").output().unwrap();
    daemon.wait_for_task("held", "phase", "Running");
    assert_eq!(run(&mut with_data_dir(&daemon)("exec held -- sleep 600"), "").code, Some(137));
    assert_eq!(daemon.get(Kind::Task, "held")["status"]["reason"], "Idle");
}

fn with_data_dir(daemon: &Daemon) -> impl Fn(&str) -> Command {
    |words| {
        let mut command = Command::new(BERTH);
        command.env("BERTH_DATA_DIR", daemon.folder.path()).args(words.split(' '));
        command
    }
}
