//! The flags of `berth exec` and `berth port-forward`.

use clap::Args;

#[derive(Args)]
pub struct Terminal {
    /// Pass standard input on to the command
    #[arg(short = 'i', long = "stdin", alias = "interactive")]
    pub has_input: bool,
    /// Give the command a terminal
    #[arg(short = 't', long = "tty")]
    pub has_terminal: bool,
}

impl Terminal {
    pub fn is_interactive(&self) -> bool {
        self.has_input || self.has_terminal
    }
}

#[derive(Args)]
pub struct Place {
    /// A Task, a PyTorchJob or a pod, as NAME or KIND/NAME
    #[arg(value_name = "NAME")]
    pub name: String,
    /// The rank of the job to connect to
    #[arg(long, default_value_t = 0)]
    pub rank: u32,
}

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub terminal: Terminal,
    /// The container to run the command in [default: the first app container]
    #[arg(short, long)]
    pub container: Option<String>,
    /// The command and its arguments [default: a shell, with -i]
    #[arg(last = true, value_name = "COMMAND", required_unless_present_any = ["has_input", "has_terminal"])]
    pub words: Vec<String>,
}

#[derive(Args)]
pub struct PortForward {
    #[command(flatten)]
    pub place: Place,
    /// The ports to forward. With 0 or nothing before the colon, berth takes a free local port
    #[arg(required = true, value_name = "[LOCAL:]PORT", value_parser = forward)]
    pub ports: Vec<Forward>,
}

#[derive(Clone, Copy)]
pub struct Forward {
    /// 0 for any that is free.
    pub here: u16,
    pub there: u16,
}

pub(super) fn forward(text: &str) -> Result<Forward, &'static str> {
    let (here, there) = text.split_once(':').unwrap_or((text, text));
    match (if here.is_empty() { Ok(0) } else { here.parse() }, there.parse()) {
        (Ok(here), Ok(there @ 1..)) => Ok(Forward { here, there }),
        _ => Err("write a port like 8888, or 9000:8888 to have it at 9000 here"),
    }
}
