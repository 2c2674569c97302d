//! The seven state machines on which the scheduler's correctness rests.
//!
//! | module | decides |
//! |---|---|
//! | [`g_status`] | who may run a G, and whether a park or a wake-up came first |
//! | [`p_status`] | which M holds a P, and when the monitor may take it |
//! | [`idle`] | when an idle P is given to a sleeping M |
//! | [`preemption`] | for how long a policy's request for a busy P stands |
//! | [`resuming`] | whether an M may start a run for a suspended G that can wake itself |
//! | [`join_state`] | whether a G or its `JoinHandle` keeps the result |
//! | [`ring`] | which M gets a G from a P's queue |
//!
//! They know nothing of stacks or threads. Each takes its atomics and locks from [`sync`] and names
//! nothing else in the crate, so the models in `tests/loom_protocols` compile these very files
//! against loom's.

pub(crate) mod g_status;
pub(crate) mod idle;
#[allow(unsafe_code)]
pub(crate) mod join_state;
#[allow(unsafe_code)]
pub(crate) mod p_status;
pub(crate) mod preemption;
pub(crate) mod resuming;
pub(crate) mod ring;
mod sync;
