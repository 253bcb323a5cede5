#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod files;
mod pods;
mod usage;
