//! Warns of each flag that has less effect than its user would think.

use std::collections::BTreeSet;

use berth_objects::Kind;
use berth_objects::json::items;
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::privacy::{Demand, Purpose};
use berth_task_kinds::task::{BackendKind, Launch, Parent, Status, Task};
use clap::CommandFactory;
use clap::error::{ContextKind, ErrorKind};
use serde_json::Value;

use crate::cli::{Cli, Job, Run};
use crate::output::{note, warn};

/// For a demand that names none.
const USUAL_DELTA: f64 = 1e-5;

pub(super) fn about_flags(Run { job, terminal, .. }: &Run, object: &Value, is_for_cluster: bool) {
    about_repeats(job);
    about_flags_in_the_command(job);
    let of_pods = [
        ("--image", job.image.is_some()),
        ("--pull-policy", job.pull_policy.is_some()),
        ("--scheduler-name", job.scheduler_name.is_some()),
        ("--port", job.port.is_some()),
        ("--shm", job.shm.is_some()),
    ];
    let of_ranks = [
        ("--cpu", job.cpu.is_some()),
        ("--memory", job.memory.is_some()),
        ("--gpus", job.gpus.is_some()),
        ("--gpu-model", !job.gpu_model.is_empty()),
        ("--priority", job.priority.is_some()),
        ("--workdir", job.workdir.is_some()),
        ("--env", !job.env.is_empty()),
        ("--node-selector", !job.node_selector.is_empty()),
        ("--claim", !job.claim.is_empty()),
        ("--host-path", !job.host_path.is_empty()),
        ("--attach", !job.files.is_empty()),
        ("--send-folder", job.send_folder.is_some()),
        ("--sidecar", !job.sidecar.is_empty()),
    ];
    if object["spec"]["replicas"] == 0 {
        no_effect(&[&of_pods[..], &of_ranks].concat(), "on a Task without ranks");
    } else if !is_for_cluster {
        no_effect(&of_pods, "in local mode");
        let sets_devices = job.env.iter().any(|(name, _)| name == "CUDA_VISIBLE_DEVICES");
        no_effect(
            &[("-e CUDA_VISIBLE_DEVICES", sets_devices)],
            "in local mode; ask for GPUs with --gpus",
        );
        for mount in job.host_path.iter().filter(|each| each.source != each.path) {
            warn(format_args!(
                "local mode mounts nothing at {}; the job must read {}",
                mount.path, mount.source
            ));
        }
    }
    let has_privacy = object["spec"]["privacy"][0].is_object();
    no_effect(
        &[("--significance", job.significance.is_some() && !has_privacy)],
        "without --privacy",
    );
    let uses_a_shell = job.command.is_some() || (terminal.is_interactive() && job.words.is_empty());
    no_effect(&[("--shell", job.shell.is_some() && !uses_a_shell)], "without --command");
    let is_cut_short =
        job.time_limit.zip(job.deadline).is_some_and(|(limit, deadline)| limit > deadline);
    no_effect(&[("--time-limit", is_cut_short)], "beyond the shorter --deadline");
    if job.send_folder.is_some() && job.algorithm.is_some() {
        warn(
            "an algorithm runs in the folder of its own files; the folder that is sent is at $BERTH_FOLDER",
        );
    }
    if let Ok(task) = Task::parse(object) {
        about_variables(job, &task);
        about_privacy(&task);
    }
}

fn no_effect(flags: &[(&str, bool)], when: &str) {
    for (flag, _) in flags.iter().filter(|(_, is_given)| *is_given) {
        warn(format_args!("{flag} has no effect {when}"));
    }
}

/// The last one counts, so that an alias can have defaults.
fn about_repeats(job: &Job) {
    if let Err(error) = Cli::command().args_override_self(false).try_get_matches()
        && error.kind() == ErrorKind::ArgumentConflict
        && let Some(flag) = error.get(ContextKind::InvalidArg).map(ToString::to_string)
        && let Some((flag, _)) = flag.split_once(' ')
    {
        warn(format_args!("{flag} is given more than once, and only the last counts"));
    }
    let lists = [
        ("-p", job.parameter.clone(), "; --grid runs it with each"),
        ("-e", job.env.clone(), ""),
        ("-l", job.label.concat(), ""),
        ("--node-selector", job.node_selector.concat(), ""),
    ];
    for (flag, pairs, advice) in lists {
        let mut seen = BTreeSet::new();
        for (name, _) in pairs.iter().filter(|(name, _)| !seen.insert(name)) {
            warn(format_args!(
                "{flag} names {name} more than once, and only the last value counts{advice}"
            ));
        }
    }
}

fn about_flags_in_the_command(job: &Job) {
    let before_the_words = std::env::args_os().rev().nth(job.words.len());
    if before_the_words.is_some_and(|word| word == "--") {
        return;
    }
    let command = Cli::command();
    let own = command.find_subcommand("run").into_iter().flat_map(|run| run.get_arguments());
    let flags =
        BTreeSet::from_iter(own.chain(command.get_arguments()).filter_map(|each| each.get_long()));
    let names = job.words.iter().filter_map(|word| word.strip_prefix("--")?.split('=').next());
    if let Some(name) = names.into_iter().find(|name| flags.contains(name)) {
        warn(format_args!(
            "--{name} stands after the command, so it goes to that and not to berth; put berth's flags first, and `--` before the command"
        ));
    }
}

fn about_variables(job: &Job, task: &Task) {
    if job.env.is_empty() || task.spec.replicas() == 0 {
        return;
    }
    let launch = Launch {
        task,
        status: &Status::default(),
        backend_kind: &BackendKind::default(),
        manager: None,
    };
    let (given, launched) = (&task.spec.template["spec"]["containers"][0]["env"], launch.pod(0));
    for (name, _) in &job.env {
        let entry = |list: &Value| items(list).find(|each| each["name"] == **name).cloned();
        if entry(given) != entry(&launched["spec"]["containers"][0]["env"]) {
            warn(format_args!("-e {name} has no effect, since berth sets that variable"));
        }
    }
}

fn about_privacy(task: &Task) {
    let slices = task.spec.slices_from(0);
    for (block, demands) in Demand::by_block(&task.spec.privacy) {
        let for_training = |slice: u32| {
            demands.iter().filter(move |each| each.is_for(slice) && each.purpose == Purpose::Train)
        };
        if for_training(slices.start).count() > 1 {
            warn(format_args!("--privacy names {block} more than once, and each is charged"));
        }
    }
    for demand in &task.spec.privacy {
        let Some((step, each)) = demand.training() else { continue };
        let steps = u64::from(each) * demand.count_in(&slices);
        let delta =
            Some(demand.delta.nearest_float()).filter(|own| *own > 0.0).unwrap_or(USUAL_DELTA);
        let (block, epsilon) = (demand.block(), step.epsilon(steps, delta));
        note(format_args!(
            "By themselves, its {steps} steps on {block} come to epsilon {epsilon:.3} at delta {delta:e}."
        ));
    }
}

/// A Task may be submitted before its parents, so a slip of the pen would have it wait for ever.
pub(super) fn about_parents(object: &Value, namespace: &str, client: &dyn Remote) {
    for Parent { name, .. } in Parent::all_of(&object["spec"]) {
        if let Err(ClientError::NotFound(_)) =
            client.get(&ObjectName::new(Kind::Task, namespace, &name))
        {
            warn(format_args!("there is no Task {name} yet, so this one waits until there is"));
        }
    }
}
