#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod composed;
pub mod conformance;
mod custom;
mod global_fifo;
mod global_queue;
mod go;
mod local_queue;
mod order;
mod ranked;
mod shared_queue;
pub mod sim;
mod spec;
mod stall;
mod steps;

pub use composed::Composed;
pub use custom::{CustomStep, CustomSteps, Position, Search};
pub use global_fifo::GlobalFifo;
pub use go::Go;
pub use local_queue::{LocalQueue, Thief};
pub use spec::{Key, Preset, Spec, SpecError, Step};
