#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod composed;
pub mod conformance;
mod custom;
mod deadline;
mod fair;
mod global_fifo;
mod global_queue;
mod go;
mod hogs;
mod local_queue;
mod mlfq;
mod order;
mod priority;
mod ranked;
mod shared_queue;
mod shinjuku;
pub mod sim;
mod spec;
mod stall;
mod steps;

pub use composed::Composed;
pub use custom::{CustomStep, CustomSteps, Position, Search};
pub use deadline::Deadline;
pub use fair::Fair;
pub use global_fifo::GlobalFifo;
pub use go::Go;
pub use local_queue::{LocalQueue, Thief};
pub use mlfq::Mlfq;
pub use priority::Priority;
pub use ranked::RankedLocal;
pub use shinjuku::Shinjuku;
pub use spec::{Key, Preset, Spec, SpecError, Step};
