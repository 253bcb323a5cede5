use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::{Process, eventually};

/// A command on a terminal of its own, of 24 rows and 80 columns.
pub struct Terminal {
    process: Process,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

fn size(rows: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        termios::tcsetwinsize(&keyboard, size(24)).unwrap();
        let [input, output, errors] =
            [(); 3].map(|()| pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let process = Process(command.stdin(input).stdout(output).stderr(errors).spawn().unwrap());
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut shown, written, mut chunk) =
            (keyboard.try_clone().unwrap(), screen.clone(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = shown.read(&mut chunk) {
                written.lock().extend(&chunk[..length]);
            }
        });
        Self { process, keyboard, screen }
    }

    pub fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.keyboard).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock()).into()
    }

    pub fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn set_rows(&self, rows: u16) {
        termios::tcsetwinsize(&self.keyboard, size(rows)).unwrap();
        self.process.signal(Signal::WINCH);
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        eventually(&format!("{text:?} on the screen"), || self.screen().contains(text));
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("it to end", || self.process.0.try_wait().unwrap().is_some());
        self.process.0.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.screen());
        }
    }
}
