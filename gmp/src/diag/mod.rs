//! Seeing inside a runtime. `docs/diagnosing.md` is the guide.
//!
//! | question | answer |
//! |---|---|
//! | What is each goroutine waiting for? | [`dump`] |
//! | How loaded is it? | [`Metrics`], or a [line](Diagnostics::schedtrace) each period |
//! | Why was this request slow? | [`times`] |
//! | What ran when, and why? | [`write_timeline`], or [events](Diagnostics::events) for `tracing` |
//! | What would another policy do, or more Ps? | [`Builder::record`](crate::Builder::record), and a replay |
//! | Did a test leave goroutines behind? | [`assert_no_leaks`] |

mod hooks;
mod leaks;
mod record;
mod schedtrace;
pub(crate) mod status;
mod stderr;
mod switches;
mod timeline;

pub use gmp_core::diag::*;
pub use gmp_core::steplog;

pub use self::leaks::assert_no_leaks;
pub(crate) use self::record::open_recording;
pub use self::switches::Diagnostics;
pub(crate) use self::switches::Files;
pub use self::timeline::{write_replay_timeline, write_timeline};
