//! A compiled and linked plugin, and the hooks that it exports.

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wasmtime::component::{Component, InstancePre};

use crate::log::Log;
use crate::versions::{Exports, VERSIONS, Version};
use crate::wasi::{self, World};
use crate::{Cost, Limits, LoadError, NativePlugin, printable};

const PACKAGE: &str = "berth:plugin/";

/// The hooks that the host calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Inject,
    Mutate,
    Size,
    Validate,
    ValidateObject,
    Choose,
    Order,
    Place,
    PlaceGroup,
    RankDevices,
    Observe,
    Predict,
    OrderQueue,
    VictimCost,
}

impl Hook {
    pub const ALL: [Self; 14] = [
        Self::Inject,
        Self::Mutate,
        Self::Size,
        Self::Validate,
        Self::ValidateObject,
        Self::Choose,
        Self::Order,
        Self::Place,
        Self::PlaceGroup,
        Self::RankDevices,
        Self::Observe,
        Self::Predict,
        Self::OrderQueue,
        Self::VictimCost,
    ];

    /// Whether it runs at admission.
    pub fn admits(self) -> bool {
        self <= Self::ValidateObject
    }

    /// Whether it runs on a warm instance, which holds a copy of the nodes.
    pub fn reads_nodes(self) -> bool {
        self >= Self::Place
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Inject => "inject",
            Self::Mutate => "mutate",
            Self::Size => "size",
            Self::Validate => "validate",
            Self::ValidateObject => "validate-object",
            Self::Choose => "choose",
            Self::Order => "order",
            Self::Place => "place",
            Self::PlaceGroup => "place-group",
            Self::RankDevices => "rank-devices",
            Self::Observe => "observe",
            Self::Predict => "predict",
            Self::OrderQueue => "order-queue",
            Self::VictimCost => "victim-cost",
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
    version: &'static Version,
    /// The names of the contract's interfaces that it exports.
    interfaces: Vec<String>,
    hooks: Vec<Hook>,
    pub(crate) linked: InstancePre<World>,
    pub(crate) exports: Box<dyn Exports>,
    /// The sandbox's, which a caller may lower for an instance.
    pub limits: Limits,
    pub(crate) log: Mutex<Log>,
    pub(crate) costs: OnceLock<Mutex<Vec<Cost>>>,
}

impl Plugin {
    /// With `native`, that answers in place of the component.
    pub(crate) fn new(
        sha256: &str,
        bytes: &[u8],
        component: &Component,
        native: Option<NativePlugin>,
        limits: Limits,
    ) -> Result<Self, LoadError> {
        let [.., newest] = &VERSIONS;
        let (version, interfaces) = match &native {
            Some(native) => (newest, native.interfaces.clone()),
            None => exported_interfaces(component)?,
        };
        let has = |interface: &str| interfaces.iter().any(|name| name == interface);
        let hooks: Vec<Hook> = Hook::ALL.into_iter().filter(|hook| has(hook.name())).collect();
        let missing = |what: &str| Err(LoadError::Contract(format!("it does not export {what}")));
        if hooks.is_empty() {
            return missing(&format!("any of {}", Hook::ALL.map(Hook::name).join(", ")));
        }
        if let Some(hook) = hooks.iter().find(|hook| hook.reads_nodes() && !has("nodes")) {
            return missing(&format!("berth:plugin/nodes, which {hook} needs"));
        }
        let linked =
            wasi::linker(component)?.instantiate_pre(component).map_err(LoadError::contract)?;
        let exports = match native {
            Some(native) => Box::new(native),
            None => (version.find_exports)(&linked, &interfaces).map_err(LoadError::contract)?,
        };
        Ok(Self {
            sha256: sha256.into(),
            bytes: bytes.into(),
            version,
            interfaces,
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

    /// The version that it was built for, such as `berth:plugin@1.0.0`.
    pub fn contract(&self) -> String {
        format!("berth:plugin@{}", self.version.number)
    }

    pub(crate) fn has_interface(&self, interface: &str) -> bool {
        self.interfaces.iter().any(|name| name == interface)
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

/// The version of the contract that a component follows, and the interfaces of it that it exports.
fn exported_interfaces(
    component: &Component,
) -> Result<(&'static Version, Vec<String>), LoadError> {
    let component_type = component.component_type();
    let mut followed: Option<&Version> = None;
    let mut interfaces = Vec::new();
    for (name, _) in component_type.exports(component.engine()) {
        let Some(rest) = name.strip_prefix(PACKAGE) else { continue };
        let (interface, number) = rest.split_once('@').unwrap_or((rest, ""));
        let Some(version) = VERSIONS.iter().find(|version| version.number == number) else {
            return Err(LoadError::UnknownContract(printable(name)));
        };
        let first = followed.get_or_insert(version).number;
        if first != number {
            let problem = format!("it mixes versions {first} and {number} of berth:plugin");
            return Err(LoadError::Contract(problem));
        }
        if version.interfaces.iter().any(|own| own.contains(&interface)) {
            interfaces.push(interface.to_owned());
        }
    }
    match followed {
        Some(version) if interfaces.iter().any(|name| name == "lifecycle") => {
            Ok((version, interfaces))
        }
        _ => Err(LoadError::Contract("it does not export berth:plugin/lifecycle".into())),
    }
}
