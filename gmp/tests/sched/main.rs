//! What the scheduler promises by itself, under every policy and in every mode.

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod composition;
mod epoch_garbage;
mod fairness;
#[cfg(target_os = "linux")]
mod footprint;
mod inheritance;
mod limits;
#[cfg(target_os = "linux")]
mod overflow;
mod parallelism;
mod presets;
mod resize;
mod ring;
mod seam;
mod shutdown;
mod spawn;
mod stalled_peers;
mod tasks;
mod testing;
mod thread_limit;
#[cfg(target_os = "linux")]
mod thread_lock;
mod timers;
mod user_code;
mod waits;
mod wake_targets;

use common::fixtures::*;
