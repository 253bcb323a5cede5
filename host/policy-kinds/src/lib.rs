//! berth's kinds that steer admission and scheduling: policies, exceptions, overrides, tenants, reservations and usage.

pub mod crd;
mod exception;
pub mod facts;
pub mod health;
mod overrides;
mod plugin;
mod policy;
mod queue;
mod reservation;
mod rollout;
mod selectors;
mod tenant;
pub mod usage;

pub use exception::{Exceptions, PolicyException};
pub use overrides::{Action, Override, Overrides, Substitute};
pub use plugin::{PluginRef, parse_sha256};
pub use policy::{FailurePolicy, Policy, PolicySpec, Resize, ValidationAction};
pub use queue::{Queued, WaitingPod};
pub use reservation::{
    BookingPlan, Reservation, ReservationSpec, ReservationStatus, plan_bookings,
};
pub use rollout::{CandidateSpec, Mode, Release, Revision, digest, serving_plugin};
pub use selectors::{KindRule, MatchCondition, Operation, Selectors};
pub use tenant::{
    Budget, Period, PluginRules, Tenant, TenantStatus, Tenants, WhenSpent, tenant_status,
};
