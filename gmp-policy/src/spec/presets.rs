//! The named policies. Each is written in the text form, as changes to Go's.

use super::Spec;

/// A policy with a name, which a [`Spec`] starts from.
#[derive(Debug, PartialEq, Eq)]
pub struct Preset {
    name: &'static str,
    about: &'static str,
    changes: &'static str,
    starvation_bound: Option<u32>,
}

impl Preset {
    /// How the text form spells it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it is, in one line.
    pub fn about(&self) -> &'static str {
        self.about
    }

    /// How it differs from `go`, in the text form.
    pub fn changes(&self) -> &'static str {
        self.changes
    }

    /// The most time slices that a runnable G waits for each G that is alive.
    /// `None` if it can wait for ever.
    pub fn starvation_bound(&self) -> Option<u32> {
        self.starvation_bound
    }

    /// The preset with nothing changed.
    pub fn spec(&'static self) -> Spec {
        Spec::of(self)
    }
}

pub(super) static PRESETS: &[Preset] = &[
    Preset {
        name: "go",
        about: "Go's order and numbers: runnext, a queue on each P, a global one, stealing",
        changes: "",
        starvation_bound: Some(61),
    },
    Preset {
        name: "global-fifo",
        about: "one shared queue in strict order, as Go had before it had Ps",
        changes: "order=timers+global-batch,queue-size=0,join=wait",
        starvation_bound: Some(1),
    },
    Preset {
        name: "tokio",
        about: "tokio's order: runnext capped at 3, periodic polls, one pass of stealing",
        changes: "order=poll-check+global-check+run-next+local+global-batch+steal+global-batch,\
                  run-next=3,yielded=local,preempted=local,victims=ring,passes=1,spin-base=all,\
                  steal-next=never,join=wait",
        starvation_bound: Some(61),
    },
    Preset {
        name: "lifo",
        about: "the newest G first and the oldest to thieves: depth first, for fork and join",
        changes: "queue=lifo,queue-size=unbounded",
        starvation_bound: None,
    },
    Preset {
        name: "priority",
        about: "one shared queue, highest priority first, with ageing",
        changes: "order=timers+poll-check+global-batch,queue-size=0,global=priority,join=wait",
        starvation_bound: Some(61),
    },
    Preset {
        name: "deadline",
        about: "one shared queue, earliest deadline first, with ageing",
        changes: "order=timers+poll-check+global-batch,queue-size=0,global=deadline,join=wait",
        starvation_bound: Some(61),
    },
    Preset {
        name: "tuned",
        about: "the default: go, but a G that yields stays on its P, and runnext comes first",
        changes: "order=timers+run-next+global-check+local+global-batch+netpoll+steal,yielded=local",
        starvation_bound: Some(61),
    },
];
