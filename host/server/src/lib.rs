//! The daemon's HTTP API: its shapes, its routes and a client for them.

mod api;
mod client;
mod openapi;
pub mod pod_access;
mod routes;
mod token;

pub use api::{
    ApiError, Applied, ApplyOutcome, Backend, LogChunk, LogOptions, LogStream, MAX_MANIFEST_BYTES,
    ObjectName, PodExplanation, Pushed, list, manifests,
};
pub use client::{Client, ClientError, Remote, local_user};
pub use openapi::openapi;
pub use routes::{as_json, blocking, failure, router, unread};
pub use token::{Token, bearer};
