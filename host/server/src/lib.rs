//! The daemon's HTTP API: its shapes, its routes and a client for them.

mod api;
mod client;
mod routes;

pub use api::{
    ApiError, Applied, ApplyOutcome, Backend, LogChunk, LogOptions, LogStream, ObjectName,
    PodExplanation, Pushed, list,
};
pub use client::{Client, ClientError, Remote};
pub use routes::serve;
