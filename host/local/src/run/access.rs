//! Interactive work in a pod of this machine. Its user is the daemon's, so the command line starts
//! the processes itself, from the pod's plan.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use berth_objects::json::text;
use berth_server::pod_access::{Exec, Input, Output, PodAccess, Session, WindowSize};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT};

use super::processes::{cannot_run, command_in};
use crate::DataDir;

/// The subcommand that must call [`take_terminal`] with its arguments.
pub const TAKE_TERMINAL_COMMAND: &str = "take-terminal";

/// Makes standard input this process's controlling terminal, and then becomes the command.
pub fn take_terminal(program: &str, arguments: &[String]) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(io::stdin())?;
    // A script's `&` and `nohup` make a process ignore these, and the command would inherit that.
    // A signal that has a handler gets its default action back in the command.
    for signal in [SIGHUP, SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    Err(cannot_run(program, &Command::new(program).args(arguments).exec()))
}

fn exit_code_of(mut child: Child) -> Box<dyn FnOnce() -> io::Result<i32>> {
    Box::new(move || {
        let status = child.wait()?;
        Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
    })
}

fn on_pipes(mut command: Command, exec: &Exec) -> io::Result<Session> {
    command.stdin(if exec.has_input { Stdio::piped() } else { Stdio::null() });
    let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| cannot_run(&exec.words[0], &error))?;
    Ok(Session {
        input: child.stdin.take().map(|own| Box::new(own) as Input),
        output: Box::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?),
        errors: child.stderr.take().map(|own| Box::new(own) as Output),
        resize: Box::new(drop),
        wait: exit_code_of(child),
    })
}

fn on_a_terminal(mut command: Command) -> io::Result<Session> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = File::from(pty::openpt(flags)?);
    pty::unlockpt(&ours)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    let child =
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs).spawn()?;
    let window = ours.try_clone()?;
    Ok(Session {
        input: Some(Box::new(ours.try_clone()?)),
        output: Box::new(ours),
        errors: None,
        resize: Box::new(move |WindowSize { columns, rows }| {
            let size = Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 };
            tcsetwinsize(&window, size).ok();
        }),
        wait: exit_code_of(child),
    })
}

struct Sending(TcpStream);

impl Write for Sending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Write).ok();
    }
}

impl PodAccess for DataDir {
    fn exec(&self, pod: &Value, exec: &Exec) -> io::Result<Session> {
        let uid = text(&pod["metadata"]["uid"]);
        let containers = self.pod(&uid).plan()?.map(|plan| plan.containers).unwrap_or_default();
        let container = containers.iter().find(|each| each.name == exec.container);
        let (Some(container), Some((program, arguments))) = (container, exec.words.split_first())
        else {
            return Err(io::Error::other(format!(
                "container {} is not running; `berth get pods` says how it stands",
                exec.container
            )));
        };
        if !exec.has_terminal {
            let mut command = command_in(&uid, container, program);
            command.args(arguments);
            return on_pipes(command, exec);
        }
        let mut command = command_in(&uid, container, std::env::current_exe()?);
        command.args([TAKE_TERMINAL_COMMAND, "--"]).args(&exec.words);
        command.envs(std::env::var_os("TERM").map(|kind| ("TERM", kind)));
        on_a_terminal(command)
    }

    fn dial(&self, _: &Value, port: u16) -> io::Result<(Input, Output)> {
        let loopback: [SocketAddr; 2] =
            [(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()];
        let stream = TcpStream::connect(&loopback[..])?;
        stream.set_nodelay(true)?;
        Ok((Box::new(Sending(stream.try_clone()?)), Box::new(stream)))
    }
}
