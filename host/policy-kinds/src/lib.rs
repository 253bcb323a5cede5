//! berth's kinds that steer admission and scheduling: policies, overrides, tenants, reservations and usage.

pub mod crd;
pub mod facts;
pub mod health;
mod overrides;
mod plugin;
mod policy;
mod queue;
mod reservation;
mod rollout;
mod tenant;
pub mod usage;

pub use overrides::{Action, Override, Overrides, Substitute};
pub use plugin::{PluginRef, parse_sha256};
pub use policy::{FailurePolicy, Policy, PolicySpec, ValidationAction};
pub use queue::{Queued, WaitingPod};
pub use reservation::{
    BookingPlan, Reservation, ReservationSpec, ReservationStatus, plan_bookings,
};
pub use rollout::{CandidateSpec, Mode, Release, Revision, digest};
pub use tenant::{
    Budget, Period, PluginRules, Tenant, TenantStatus, Tenants, WhenSpent, tenant_status,
};
