//! A compiled and linked plugin, and the hooks that it exports.

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wasmtime::component::{Component, InstancePre};

use crate::log::Log;
use crate::wasi::{self, World};
use crate::wit::{
    checkpoint, choose, facts, inject, lifecycle, nodes, observe, order, place, place_group, size,
    validate,
};
use crate::{Cost, Limits, LoadError, printable};

pub const CONTRACT: &str = "berth:plugin@1.0.0";
const PACKAGE: &str = "berth:plugin/";
const VERSION: &str = "1.0.0";

/// The hooks that the host calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Inject,
    Size,
    Validate,
    Choose,
    Order,
    Place,
    PlaceGroup,
    Observe,
}

impl Hook {
    pub const ALL: [Self; 8] = [
        Self::Inject,
        Self::Size,
        Self::Validate,
        Self::Choose,
        Self::Order,
        Self::Place,
        Self::PlaceGroup,
        Self::Observe,
    ];

    /// Whether it runs on a warm instance, which holds a copy of the nodes.
    pub fn reads_nodes(self) -> bool {
        self >= Self::Place
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Inject => "inject",
            Self::Size => "size",
            Self::Validate => "validate",
            Self::Choose => "choose",
            Self::Order => "order",
            Self::Place => "place",
            Self::PlaceGroup => "place-group",
            Self::Observe => "observe",
        }
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub struct Plugin {
    sha256: Arc<str>,
    pub bytes: Arc<[u8]>,
    hooks: Vec<Hook>,
    pub(crate) linked: InstancePre<World>,
    pub(crate) exports: Exports,
    /// The sandbox's, which a caller may lower for an instance.
    pub limits: Limits,
    pub(crate) log: Mutex<Log>,
    pub(crate) costs: OnceLock<Mutex<Vec<Cost>>>,
}

/// Where each interface's functions are, found once.
pub(crate) struct Exports {
    pub lifecycle: lifecycle::GuestIndices,
    pub facts: Option<facts::GuestIndices>,
    pub checkpoint: Option<checkpoint::GuestIndices>,
    pub inject: Option<inject::GuestIndices>,
    pub size: Option<size::GuestIndices>,
    pub validate: Option<validate::GuestIndices>,
    pub choose: Option<choose::GuestIndices>,
    pub order: Option<order::GuestIndices>,
    pub nodes: Option<nodes::GuestIndices>,
    pub place: Option<place::GuestIndices>,
    pub place_group: Option<place_group::GuestIndices>,
    pub observe: Option<observe::GuestIndices>,
}

impl Plugin {
    pub(crate) fn new(
        sha256: &str,
        bytes: &[u8],
        component: &Component,
        limits: Limits,
    ) -> Result<Self, LoadError> {
        let exported = exported_interfaces(component)?;
        let has = |interface: &str| exported.iter().any(|name| name == interface);
        let hooks: Vec<Hook> = Hook::ALL.into_iter().filter(|hook| has(hook.name())).collect();
        let missing = |what: &str| Err(LoadError::Contract(format!("it does not export {what}")));
        if !has("lifecycle") {
            return missing("berth:plugin/lifecycle");
        }
        if hooks.is_empty() {
            return missing(
                "any of inject, size, validate, choose, order, place, place-group and observe",
            );
        }
        if hooks.iter().any(|hook| hook.reads_nodes()) && !has("nodes") {
            return missing("berth:plugin/nodes, which place, place-group and observe need");
        }
        let linked =
            wasi::linker(component)?.instantiate_pre(component).map_err(LoadError::contract)?;
        macro_rules! find {
            ($interface:ident) => {
                has(&stringify!($interface).replace('_', "-"))
                    .then(|| $interface::GuestIndices::new(&linked))
                    .transpose()
                    .map_err(LoadError::contract)?
            };
        }
        let exports = Exports {
            lifecycle: lifecycle::GuestIndices::new(&linked).map_err(LoadError::contract)?,
            facts: find!(facts),
            checkpoint: find!(checkpoint),
            inject: find!(inject),
            size: find!(size),
            validate: find!(validate),
            choose: find!(choose),
            order: find!(order),
            nodes: find!(nodes),
            place: find!(place),
            place_group: find!(place_group),
            observe: find!(observe),
        };
        Ok(Self {
            sha256: sha256.into(),
            bytes: bytes.into(),
            hooks,
            linked,
            exports,
            limits,
            log: Mutex::new(Log::new()),
            costs: OnceLock::new(),
        })
    }

    pub fn sha256(&self) -> &Arc<str> {
        &self.sha256
    }

    /// The interfaces of WASI that it names.
    pub fn imports(&self) -> Vec<String> {
        let component = self.linked.component();
        let kind = component.component_type();
        kind.imports(component.engine())
            .map(|(name, _)| printable(name))
            .filter(|name| !name.starts_with(PACKAGE))
            .collect()
    }

    /// Every interface that it exports, with its version.
    pub fn exports(&self) -> Vec<String> {
        let component = self.linked.component();
        component
            .component_type()
            .exports(component.engine())
            .map(|(name, _)| printable(name))
            .collect()
    }

    /// Keeps every call's cost from now on, and returns those since it was last called.
    pub fn take_costs(&self) -> Vec<Cost> {
        std::mem::take(&mut self.costs.get_or_init(Mutex::default).lock())
    }

    pub fn hooks(&self) -> &[Hook] {
        &self.hooks
    }
}

/// The names of the contract's interfaces that the component exports.
fn exported_interfaces(component: &Component) -> Result<Vec<String>, LoadError> {
    let component_type = component.component_type();
    let names = component_type.exports(component.engine()).map(|(name, _)| name);
    let interface = |rest: &str| match rest.split_once('@') {
        Some((interface, VERSION)) => Ok(interface.to_owned()),
        _ => Err(LoadError::UnknownContract(printable(&format!("{PACKAGE}{rest}")))),
    };
    names.filter_map(|name| name.strip_prefix(PACKAGE)).map(interface).collect()
}
