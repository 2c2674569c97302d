#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod global_fifo;
mod global_queue;
mod go;
mod local_queue;
mod steps;

pub use global_fifo::GlobalFifo;
pub use go::Go;
pub use local_queue::{LocalQueue, Thief};
