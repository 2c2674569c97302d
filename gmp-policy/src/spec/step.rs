//! The names of the built-in steps.

use std::fmt;

/// One place where a P looks for its next G.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Step {
    /// Queues the Gs whose timers on this P are due.
    Timers,
    /// Fires timers and polls the network, on every `poll-every`th slice.
    PollCheck,
    /// Takes one G from the global queue, on every `global-every`th slice.
    GlobalCheck,
    /// Takes the G in this P's runnext. In an order without this step, no G goes there.
    #[doc(alias = "runnext")]
    RunNext,
    /// Takes a G from this P's queue. Go's `runqget`.
    #[doc(alias = "runqget")]
    Local,
    /// Takes this P's share of the global queue. Go's `globrunqget`.
    #[doc(alias("globrunqget", "globrunqgetbatch"))]
    GlobalBatch,
    /// Polls the network, and takes a G that is ready.
    Netpoll,
    /// Takes Gs from another P. Go's `stealWork`, with `runqsteal` and `runqgrab`.
    ///
    /// In an order with this step, a P that still has work also takes Gs from a peer that has not
    /// searched for 1 ms. See [`Go`](crate::Go#stalled-peers).
    #[doc(alias("stealWork", "runqsteal", "runqgrab"))]
    Steal,
}

impl Step {
    /// Every built-in step.
    pub const ALL: &[Self] = &[
        Self::Timers,
        Self::PollCheck,
        Self::GlobalCheck,
        Self::RunNext,
        Self::Local,
        Self::GlobalBatch,
        Self::Netpoll,
        Self::Steal,
    ];

    /// How the text form spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timers => "timers",
            Self::PollCheck => "poll-check",
            Self::GlobalCheck => "global-check",
            Self::RunNext => "run-next",
            Self::Local => "local",
            Self::GlobalBatch => "global-batch",
            Self::Netpoll => "netpoll",
            Self::Steal => "steal",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
