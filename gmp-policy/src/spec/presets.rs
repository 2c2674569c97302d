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
        about: "the highest priority first, with preemption and ageing",
        changes: "order=timers+poll-check+global-batch,queue-size=0,global=priority,preempt=on",
        starvation_bound: Some(61),
    },
    Preset {
        name: "deadline",
        about: "the earliest deadline first, with preemption and ageing",
        changes: "order=timers+poll-check+global-batch,queue-size=0,global=deadline,preempt=on",
        starvation_bound: Some(61),
    },
    Preset {
        name: "tuned",
        about: "the default: go, but yields stay on their P, runnext comes first, sleepers preempt hogs",
        changes: "order=timers+run-next+global-check+local+global-batch+netpoll+steal,\
                  yielded=local,preempt=on",
        starvation_bound: Some(61),
    },
    Preset {
        name: "fair",
        about: "shares of the CPU between groups, by their weights, priorities and caps",
        changes: "order=timers+poll-check+global-batch,queue-size=0,global=fair,preempt=on,\
                  slice=3ms,ageing=4",
        starvation_bound: None,
    },
    Preset {
        name: "mlfq",
        about: "a multi-level feedback queue: the Gs that have computed least go first",
        changes: "order=timers+poll-check+global-batch,queue-size=0,global=mlfq,preempt=on,\
                  slice=1ms,ageing=16",
        starvation_bound: Some(32),
    },
    Preset {
        name: "shinjuku",
        about: "first come, first served, in slices of 250us: short requests pass long ones",
        changes: "order=timers+poll-check+global-batch,queue-size=0,global=shinjuku,slice=250us",
        starvation_bound: Some(61),
    },
];
