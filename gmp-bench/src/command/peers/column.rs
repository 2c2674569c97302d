//! The columns of the table: which workloads each has, and how it runs them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use clap::ValueEnum;
use gmp::Mode;
use gmp_bench::{Workload, workloads};

use super::build::Places;
use super::{futures, intercepted};
use crate::choice::Choice;
use crate::setup::{Setup, name_of};
use crate::table::Failure;

/// False for the workloads that only compare policies.
pub(super) fn is_for_peers(workload: &Workload) -> bool {
    let mut for_policies = workloads::LAB.iter().chain(workloads::HOGS);
    for_policies.all(|lab| lab.name != workload.name)
}

/// The workloads that one program runs, in each column.
///
/// A program that links gmp-intercept has its symbols for all that it does, so that crate's workloads
/// are in programs apart from the standard ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suite {
    Standard,
    Gateway,
    StdWaits,
    Futures,
}

impl Suite {
    pub(super) fn of(workload: &Workload) -> Self {
        if intercepted::gateway_load(workload).is_some() {
            Self::Gateway
        } else if intercepted::all().any(|other| other.name == workload.name) {
            Self::StdWaits
        } else if futures::has(workload) {
            Self::Futures
        } else {
            Self::Standard
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Peer {
    Go,
    Tokio,
    May,
    Crossbeam,
    Threads,
    Unintercepted,
}

impl Peer {
    pub(super) fn title(self) -> String {
        match self {
            Self::Go => "Go".to_owned(),
            Self::Unintercepted => "gmp unintercepted".to_owned(),
            _ => name_of(&self),
        }
    }

    /// Why the peer does not have a workload, if it does not.
    pub(super) fn lacks(self, workload: &Workload) -> Option<&'static str> {
        let suite = Suite::of(workload);
        match (self, workload.name) {
            _ if !is_for_peers(workload) => {
                Some("does not have the workloads that compare policies")
            }
            (Self::Tokio, _) if suite == Suite::Futures => None,
            _ if suite == Suite::Futures => Some("does not run futures"),
            (Self::Crossbeam, "mpmc") => None,
            (Self::Crossbeam, _) => Some("is a channel, not a runtime"),
            (Self::Threads | Self::Unintercepted, _) if suite == Suite::Standard => {
                Some("has only the workloads of gmp-intercept")
            }
            (Self::Unintercepted, "std-pingpong") => Some("would block a thread at each wait"),
            (Self::Go | Self::Tokio, _) if suite == Suite::StdWaits => {
                Some("does not run on std's waits")
            }
            (Self::May, _) if suite != Suite::Standard => {
                Some("does not have the workloads of gmp-intercept")
            }
            (Self::May, "block-announced" | "syscall") => Some("cannot announce a call"),
            (Self::Tokio | Self::May, "timer-burst") => Some("has `cold-burst` in its place"),
            _ => None,
        }
    }

    /// How the peer's version of a workload differs from ours, if it does.
    pub(super) fn caveat(self, workload: &Workload) -> Option<&'static str> {
        Some(match (self, workload.name) {
            (Self::Tokio, "pingpong") => "capacity 1, as it has no rendezvous channel",
            (Self::Tokio, "mutex") => "its own Mutex, which parks the task, not std's",
            (Self::May, "pingpong" | "mpmc") => "unbounded channels, so no sender ever waits",
            (Self::Crossbeam, "mpmc") => "8 threads on all cores, whatever the number of Ps",
            (Self::Go, "block") => "announced, since Go announces every system call",
            (Self::Tokio, "syscall") => "block_in_place, and a yield to get a worker back",
            (Self::Unintercepted, "echo") => "on gmp::net, not on std's sockets",
            _ => return None,
        })
    }
}

/// A peer, or gmp in one setup.
#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) peer: Option<Peer>,
    setup: Option<Setup>,
    /// The name of gmp's mode, or of the peer.
    runtime: String,
    /// One for each suite of which the column has a chosen workload.
    programs: BTreeMap<Suite, Result<PathBuf, Failure>>,
}

impl Column {
    pub(super) fn gmp(setup: Setup, suites: &BTreeSet<Suite>, places: &Places) -> Self {
        // Only a runtime can tell which mode it gets here, and whether it gets one.
        let mode = setup.build().map(|runtime| runtime.mode());
        let program = |suite| match &mode {
            Err(error) => Err(Failure::new("missing", error)),
            Ok(_) if suite == Suite::Standard => Ok(places.this_program.clone()),
            Ok(mode) if *mode != Mode::Private && suite != Suite::Futures => Err(Failure::new(
                "none",
                "only private mode parks in std's waits",
            )),
            Ok(_) if matches!(setup.policy, Choice::GoByHand) => {
                Err(Failure::new("none", "GMP_POLICY cannot name this policy"))
            }
            Ok(_) => places.build(None, suite),
        };
        let programs = suites
            .iter()
            .map(|&suite| (suite, program(suite)))
            .collect();
        let mode = match mode {
            Ok(mode) => mode.to_string(),
            Err(_) => setup.mode.as_ref().map(name_of).unwrap_or_default(),
        };
        let name = match &setup.policy {
            Choice::Default => format!("gmp {mode}"),
            policy => format!("gmp {mode}, {policy}"),
        };
        Self {
            name,
            peer: None,
            setup: Some(setup),
            runtime: mode,
            programs,
        }
    }

    pub(super) fn peer(peer: Peer, suites: &BTreeSet<Suite>, places: &Places) -> Self {
        let program = |&suite| (suite, places.build(Some(peer), suite));
        Self {
            name: peer.title(),
            peer: Some(peer),
            setup: None,
            runtime: name_of(&peer),
            programs: suites.iter().map(program).collect(),
        }
    }

    /// The command that runs a workload once and prints its outcome, or that starts a gateway.
    pub(super) fn command(
        &self,
        workload: &Workload,
        size: u64,
        procs: usize,
    ) -> Result<Command, Failure> {
        if let Some(reason) = self.peer.and_then(|peer| peer.lacks(workload)) {
            return Err(Failure::new("none", reason));
        }
        let suite = Suite::of(workload);
        let mut command = Command::new(self.programs[&suite].clone()?);
        let (size, procs) = (size.to_string(), procs.to_string());
        match (suite, &self.setup) {
            (Suite::Standard, Some(setup)) => {
                command.args(["run", workload.name, "--json", "--size", &size]);
                command.args(["--procs", &procs, "--policy", &setup.policy.to_string()]);
                command.args(setup.mode.map(|mode| format!("--mode={}", name_of(&mode))));
                return Ok(command);
            }
            (Suite::Standard | Suite::StdWaits, _) => command.args([workload.name, &size, &procs]),
            (Suite::Futures, _) => command.args([workload.name, &size, &procs, &self.runtime]),
            // A gateway is an ordinary program, which its runtime's environment settings tune.
            (Suite::Gateway, _) => command
                .args(intercepted::gateway_load(workload).map(|load| load.agent))
                .envs(["GMP_PROCS", "GOMAXPROCS", "TOKIO_WORKER_THREADS"].map(|key| (key, &procs))),
        };
        match (suite, self.peer) {
            (Suite::StdWaits, Some(Peer::Threads)) => _ = command.arg("--threads"),
            (_, Some(Peer::Unintercepted)) => _ = command.arg("--no-intercept"),
            _ => {}
        }
        if let Some(Choice::Composed(policy)) = self.setup.as_ref().map(|setup| &setup.policy) {
            command.env("GMP_POLICY", policy.to_string());
        }
        Ok(command)
    }
}
