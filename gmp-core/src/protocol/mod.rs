//! The concurrent protocols, apart from stacks and threads.
//!
//! Each file takes its atomics and locks from [`sync`] and names nothing else
//! in the crate, so the loom tests compile the same files against loom's.

pub(crate) mod idle;
pub(crate) mod lease;
pub(crate) mod outcome;
pub(crate) mod status;
mod sync;
