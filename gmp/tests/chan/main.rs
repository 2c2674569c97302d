//! Channels and select.

#[path = "../common/mod.rs"]
mod common;

mod channel;
mod future;
mod properties;
mod select;
