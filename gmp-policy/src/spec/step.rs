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
    /// Takes the G in this P's run-next slot. An order without it has no slot.
    RunNext,
    /// Takes a G from this P's queue.
    Local,
    /// Takes this P's share of the global queue.
    GlobalBatch,
    /// Polls the network, and takes a G that is ready.
    Netpoll,
    /// Takes Gs from another P.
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
