//! Dumps and metrics as text.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::{
    Dump, Frame, GoroutineGroup, Member, Metrics, ProcessorInfo, ProcessorState, SchedGroupMetrics,
    ThreadInfo, ThreadState,
};
use crate::protocol::g_status::State;

impl Display for Dump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.runtimes.is_empty() {
            return writeln!(f, "no gmp runtime");
        }
        for (index, metrics) in self.runtimes.iter().enumerate() {
            if index > 0 {
                writeln!(f)?;
            }
            metrics.summarise(f)?;
            let groups = || self.groups.iter().filter(|g| g.runtime == metrics.runtime);
            let blocked = groups().filter(|group| group.blocked.is_some());
            if let count @ 1.. = blocked.map(|group| group.members.len()).sum::<usize>() {
                writeln!(f, "{count} of them blocked in the kernel")?;
            }
            metrics.list_sched_groups(f)?;
            for group in groups() {
                writeln!(f)?;
                group.fmt(f)?;
            }
            if !cfg!(feature = "backtrace") {
                writeln!(
                    f,
                    "\nStacks are left out, because the feature `backtrace` is off."
                )?;
            }
            writeln!(f, "\nPs and Ms")?;
            metrics.list_ps_and_ms(f)?;
        }
        Ok(())
    }
}

/// A summary, and a line for each group, each P and each thread.
impl Display for Metrics {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.summarise(f)?;
        self.list_sched_groups(f)?;
        self.list_ps_and_ms(f)
    }
}

impl Metrics {
    fn summarise(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let counts = &self.goroutines;
        writeln!(
            f,
            "runtime {}: {} on {}, {}, {} mode, up {:.1?}, policy {}",
            self.runtime,
            counted(self.processors.len(), "P"),
            counted(self.cpus, "CPU"),
            counted(self.threads.len(), "M"),
            self.mode,
            self.uptime,
            self.policy.escape_debug(),
        )?;
        writeln!(
            f,
            "{}: {} runnable, {} running, {} waiting, {} in a system call",
            counted(counts.total(), "goroutine"),
            counts.runnable,
            counts.running,
            counts.waiting,
            counts.in_syscall,
        )
    }

    fn list_sched_groups(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut groups = self.sched_groups.iter();
        groups.try_for_each(|group| writeln!(f, "{group}"))
    }

    fn list_ps_and_ms(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "  global queue: {}", self.global_queue)?;
        self.processors
            .iter()
            .try_for_each(|p| writeln!(f, "  {p}"))?;
        self.threads.iter().try_for_each(|m| writeln!(f, "  {m}"))
    }
}

impl Display for SchedGroupMetrics {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "group {:?}: weight {}", self.name, self.weight)?;
        if self.priority != 0 {
            write!(f, ", priority {}", self.priority)?;
        }
        if let Some(cap) = self.cap {
            // The shorter type hides the rounding error of the product.
            write!(f, ", cap {}%", (cap * 100.0) as f32)?;
        }
        let goroutines = counted(self.goroutines.total(), "goroutine");
        write!(f, ", {goroutines}, used {:.1?}", self.cpu_time)
    }
}

impl Display for ProcessorInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let state = match self.state {
            ProcessorState::Idle => "idle",
            ProcessorState::Held => "held",
            ProcessorState::Syscall => "in a system call",
        };
        write!(f, "P{}: {state}, queue {}", self.id, self.queue)?;
        if let Some(next) = self.run_next {
            write!(f, ", run-next G{next}")?;
        }
        write!(f, ", timers {}, slices {}", self.timers, self.slices)
    }
}

impl Display for ThreadInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let state = match self.state {
            ThreadState::Idle => "idle",
            ThreadState::Searching => "searching",
            ThreadState::Running => "running",
            ThreadState::Syscall => "in a system call",
            ThreadState::Detached => "blocked, computing or suspended without a P",
        };
        write!(f, "M{}: {state}", self.id)?;
        if let Some(processor) = self.processor {
            write!(f, " on P{processor}")?;
        }
        f.write_str(if self.is_locked { ", locked" } else { "" })
    }
}

impl Display for GoroutineGroup {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", counted(self.members.len(), "goroutine"))?;
        let waited = Waited(&self.members);
        match (self.wait, self.blocked, self.state) {
            (Some(wait), ..) => {
                writeln!(f, "waiting [{}]{waited}", wait.reason.escape_debug())?;
                match &self.caller {
                    Some(Frame {
                        source: Some((file, line)),
                        ..
                    }) => writeln!(f, "  waits at {}:{line}", file.display())?,
                    Some(function) => writeln!(f, "  waits at {function}")?,
                    None => writeln!(f, "  waits at {}", wait.place)?,
                }
            }
            (_, Some(call), State::Syscall) => {
                writeln!(
                    f,
                    "in a system call, blocked in the kernel [{call}]{waited}"
                )?;
            }
            (_, Some(call), _) => {
                writeln!(f, "blocked in the kernel [{call}]{waited}, unannounced")?;
            }
            (.., State::Runnable) if !self.has_started => writeln!(f, "runnable, not started")?,
            (.., State::Runnable) => writeln!(f, "runnable")?,
            (.., State::Syscall) => writeln!(f, "in a system call")?,
            _ => writeln!(f, "running")?,
        }
        writeln!(f, "  spawned at {}", self.spawned_at)?;
        if let Some(name) = &self.sched_group {
            writeln!(f, "  in group {name:?}")?;
        }
        self.backtrace
            .iter()
            .try_for_each(|frame| writeln!(f, "    {frame}"))?;
        if f.alternate() || matches!(self.state, State::Running | State::Syscall) {
            return self.members.iter().try_for_each(|g| writeln!(f, "  {g}"));
        }
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for member in &self.members {
            by_name.entry(&member.name).or_default().push(member.id);
        }
        let mut named = Vec::from_iter(by_name);
        named.sort_unstable_by_key(|(_, ids)| ids[0]);
        for (name, ids) in named {
            write!(f, "  G{}", Ranges(&ids))?;
            name.iter().try_for_each(|name| write!(f, " {name:?}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Display for Member {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "G{}", self.id)?;
        self.name
            .iter()
            .try_for_each(|name| write!(f, " {name:?}"))?;
        self.waited
            .or(self.blocked_for)
            .iter()
            .try_for_each(|&time| write!(f, " for {}", seconds(time)))?;
        self.last_processor
            .iter()
            .try_for_each(|p| write!(f, ", last on P{p}"))
    }
}

/// The shortest and the longest wait in a group, after a space; or nothing if none is known.
struct Waited<'a>(&'a [Member]);

impl Display for Waited<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let waits = || self.0.iter().filter_map(|g| g.waited.or(g.blocked_for));
        match [waits().min(), waits().max()].map(|wait| wait.map(seconds)) {
            [Some(least), Some(most)] if least != most => write!(f, " for {least} to {most}"),
            [_, Some(most)] => write!(f, " for {most}"),
            _ => Ok(()),
        }
    }
}

/// Sorted numbers, as in `1-3,7`.
struct Ranges<'a>(&'a [u64]);

impl Display for Ranges<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index > 0 { "," } else { "" }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.2}s", time.as_secs_f64())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
