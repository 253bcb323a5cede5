//! A WASI with no outside world: no files, network or environment, a clock that stands still,
//! seeded randomness, and nothing that waits. A function that is not listed here traps.

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{
    Component, ComponentType, Linker, LinkerInstance, Lower, Resource, ResourceType,
};
use wasmtime::{Result, StoreContextMut, format_err};

use crate::limits::Allowance;
use crate::log::Output;
use crate::{Failure, LoadError};

/// So that a loop of cheap calls to the host runs out of fuel like any other.
const FUEL_A_CALL: u64 = 1000;
const MAX_RANDOM_BYTES: u64 = 64 << 10;

pub(crate) struct World {
    pub time_ms: u64,
    pub random: fastrand::Rng,
    pub output: Output,
    pub allowance: Allowance,
}

type Context<'a> = StoreContextMut<'a, World>;

/// Stands for every resource, since none has any state.
struct Nothing;
type Handle = Resource<Nothing>;

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[component(name = "last-operation-failed")]
    #[expect(dead_code, reason = "part of WASI's type")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

impl Datetime {
    fn from_ms(ms: u64) -> Self {
        Self { seconds: ms / 1000, nanoseconds: (ms % 1000) as u32 * 1_000_000 }
    }
}

pub(crate) fn linker(component: &Component) -> Result<Linker<World>, LoadError> {
    let engine = component.engine();
    let mut linker = Linker::new(engine);
    for (import, item) in component.component_type().imports(engine) {
        let ComponentItem::ComponentInstance(interface) = item.ty else { continue };
        let unversioned = import.split('@').next().unwrap_or_default();
        if unversioned.starts_with("berth:plugin/") {
            continue;
        }
        let Some(short_name) = unversioned.strip_prefix("wasi:") else {
            return Err(LoadError::Contract(format!(
                "it imports {import}, which berth does not offer"
            )));
        };
        let mut instance = linker.instance(import).map_err(LoadError::contract)?;
        for (name, item) in interface.exports(engine) {
            match item.ty {
                ComponentItem::Resource(_) => {
                    instance.resource(name, ResourceType::host::<Nothing>(), |_, _| Ok(()))
                }
                ComponentItem::ComponentFunc(_) => define(&mut instance, short_name, name),
                _ => Ok(()),
            }
            .map_err(LoadError::contract)?;
        }
    }
    Ok(linker)
}

fn define(instance: &mut LinkerInstance<World>, interface: &str, function: &str) -> Result<()> {
    macro_rules! answer {
        (|$context:ident, $arguments:tt: $types:ty| $result:expr) => {
            instance.func_wrap(function, |mut $context: Context, $arguments: $types| {
                charge(&mut $context, FUEL_A_CALL)?;
                Ok($result)
            })
        };
        ($types:ty => $result:expr) => {
            answer!(|context, _: $types| ($result,))
        };
    }
    match (interface, function.trim_start_matches("[method]")) {
        ("cli/environment", "get-environment") => answer!(() => Vec::<(String, String)>::new()),
        ("cli/environment", "get-arguments") => answer!(() => Vec::<String>::new()),
        ("cli/environment", "initial-cwd") => answer!(() => None::<String>),
        ("filesystem/preopens", _) => answer!(() => Vec::<(Handle, String)>::new()),
        ("cli/terminal-stdin" | "cli/terminal-stdout" | "cli/terminal-stderr", _) => {
            answer!(() => None::<Handle>)
        }
        ("cli/stdin" | "cli/stdout" | "cli/stderr", _) => answer!(() => Handle::new_own(0)),

        ("io/streams", "input-stream.read" | "input-stream.blocking-read") => {
            answer!((Handle, u64) => Err::<Vec<u8>, _>(StreamError::Closed))
        }
        ("io/streams", "output-stream.check-write") => {
            answer!((Handle,) => Ok::<u64, StreamError>(4096))
        }
        ("io/streams", "output-stream.write" | "output-stream.blocking-write-and-flush") => {
            answer!(|context, (_, bytes): (Handle, Vec<u8>)| (write(&mut context, &bytes)?,))
        }
        ("io/streams", "output-stream.flush" | "output-stream.blocking-flush") => {
            answer!((Handle,) => Ok::<(), StreamError>(()))
        }
        ("io/streams", "input-stream.subscribe" | "output-stream.subscribe") => {
            answer!((Handle,) => Handle::new_own(0))
        }

        // Everything is ready at once, so a sleep returns without waiting.
        ("io/poll", "pollable.ready") => answer!((Handle,) => true),
        ("io/poll", "pollable.block") => answer!(|context, _: (Handle,)| ()),
        ("io/poll", "poll") => {
            answer!(|context, (all,): (Vec<Handle>,)| (poll(&mut context, all.len())?,))
        }
        ("clocks/monotonic-clock", "subscribe-instant" | "subscribe-duration") => {
            answer!((u64,) => Handle::new_own(0))
        }
        ("clocks/monotonic-clock", "now") => {
            answer!(|context, _: ()| (context.data().time_ms.saturating_mul(1_000_000),))
        }
        ("clocks/monotonic-clock", "resolution") => answer!(() => 1_000_000u64),
        ("clocks/wall-clock", "now") => {
            answer!(|context, _: ()| (Datetime::from_ms(context.data().time_ms),))
        }
        ("clocks/wall-clock", "resolution") => answer!(() => Datetime::from_ms(1)),

        (_, "get-random-bytes" | "get-insecure-random-bytes") => {
            answer!(|context, (length,): (u64,)| (random_bytes(&mut context, length)?,))
        }
        (_, "get-random-u64" | "get-insecure-random-u64") => {
            answer!(|context, _: ()| (context.data_mut().random.u64(..),))
        }
        // This keys hash tables, whose order must not depend on which call made the first one.
        ("random/insecure-seed", _) => answer!(() => (0u64, 0u64)),

        _ => {
            let message = format!("it called wasi:{interface} {function}, which the sandbox lacks");
            instance.func_new(function, move |_, _, _, _| Err(format_err!("{message}")))
        }
    }
}

fn charge(context: &mut Context, fuel: u64) -> Result<()> {
    let left = context.get_fuel()?.checked_sub(fuel).ok_or(Failure::OutOfFuel)?;
    context.set_fuel(left)
}

fn poll(context: &mut Context, count: usize) -> Result<Vec<u32>> {
    charge(context, FUEL_A_CALL * count as u64)?;
    Ok((0..count as u32).collect())
}

fn write(context: &mut Context, bytes: &[u8]) -> Result<Result<(), StreamError>> {
    charge(context, bytes.len() as u64)?;
    context.data_mut().output.write(bytes);
    Ok(Ok(()))
}

fn random_bytes(context: &mut Context, length: u64) -> Result<Vec<u8>> {
    if length > MAX_RANDOM_BYTES {
        return Err(format_err!("it asked for more than {MAX_RANDOM_BYTES} random bytes at once"));
    }
    charge(context, length)?;
    let mut bytes = vec![0; length as usize];
    context.data_mut().random.fill(&mut bytes);
    Ok(bytes)
}
