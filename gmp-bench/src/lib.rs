//! Workloads for measuring a scheduler. Each is written once, and serves the
//! `gmp-bench` command, the criterion benches and the table of peers.
//!
//! A [`Lab`] compares policies on them, or on a [`Workload`] of your own. One
//! can also be run by itself:
//!
//! ```
//! let runtime = gmp::Builder::new().procs(2).build()?;
//! let pingpong = gmp_bench::workloads::find("pingpong")?;
//! let outcome = pingpong.run(&runtime, 100)?;
//! for metric in pingpong.metrics {
//!     println!("{:.0} {metric}", pingpong.value(*metric, 100, &outcome));
//! }
//! # Ok::<(), gmp_bench::Error>(())
//! ```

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
pub use lab::{Comparison, Lab, MAX_ROUNDS, MIN_ROUNDS, Readings, Row, Verdict};
#[doc(hidden)]
pub use memory::{available_memory, footprint};
pub use meter::{Outcome, Stopwatch};
pub use metric::Metric;
#[doc(hidden)]
pub use metric::median;
pub use workload::{MAX_SIZE, THREAD_LIMIT, Workload, timed};
