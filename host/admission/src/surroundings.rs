//! What admission knows besides the pod and the policies.

use berth_engine::Inventory;
use berth_objects::usage::History;
use berth_objects::{Limits, Tenants};

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub inventory: &'a Inventory,
    pub tenants: &'a Tenants,
    pub limits: &'a Limits,
    pub usage: &'a History,
}

/// A daemon holds its lock for each look, and so never while a plugin runs.
pub trait Surroundings {
    fn show(&self, look: &mut dyn FnMut(Setting));
}

impl Surroundings for Setting<'_> {
    fn show(&self, look: &mut dyn FnMut(Setting)) {
        look(*self);
    }
}

impl dyn Surroundings + '_ {
    pub(crate) fn read<T: Default>(&self, read: impl Fn(Setting) -> T) -> T {
        let mut result = T::default();
        self.show(&mut |setting| result = read(setting));
        result
    }
}
