//! What users call. Each function here finds the current G or its scheduler, and calls down.

#[allow(unsafe_code)]
pub(crate) mod builder;
pub(crate) mod group;
pub mod intercept;
pub(crate) mod operation;
pub(crate) mod park;
pub(crate) mod runtime;
pub(crate) mod spawn;
pub(crate) mod syscall;
pub(crate) mod task;
pub(crate) mod thread;
pub mod time;
