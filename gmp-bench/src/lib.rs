#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod hello;
mod lab;
mod memory;
mod meter;
mod metric;
#[doc(hidden)]
pub mod text;
mod workload;
pub mod workloads;

pub use anyhow::{Error, Result};
#[cfg(feature = "criterion")]
pub use criterion;
#[doc(hidden)]
pub use lab::rounds;
pub use lab::{Comparison, Lab, MAX_ROUNDS, MIN_ROUNDS, Measure, Readings, Row, Verdict};
#[doc(hidden)]
pub use memory::{available_memory, footprint};
pub use meter::{Outcome, Stopwatch};
pub use metric::Metric;
#[doc(hidden)]
pub use metric::median;
pub use workload::{MAX_SIZE, THREAD_LIMIT, Workload, timed};
