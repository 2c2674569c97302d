//! The columns of the table: how each is built, and how it is started.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;
use gmp_bench::text::print_to_stderr;
use gmp_bench::{Workload, workloads};

use super::child::error_summary;
use crate::choice::Choice;
use crate::setup::{Setup, name_of};
use crate::table::Failure;

/// False for the workloads that only compare policies.
pub(super) fn is_for_peers(workload: &Workload) -> bool {
    workloads::LAB.iter().all(|lab| lab.name != workload.name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Peer {
    Go,
    Tokio,
    May,
    Crossbeam,
}

impl Peer {
    pub(super) fn title(self) -> String {
        if self == Self::Go {
            "Go".to_owned()
        } else {
            name_of(&self)
        }
    }

    /// Why the peer does not have a workload, if it does not.
    pub(super) fn lacks(self, workload: &Workload) -> Option<&'static str> {
        match (self, workload.name) {
            _ if !is_for_peers(workload) => {
                Some("does not have the workloads that compare policies")
            }
            (Self::Crossbeam, "mpmc") => None,
            (Self::Crossbeam, _) => Some("is a channel, not a runtime"),
            (Self::May, "block-announced" | "syscall") => Some("cannot announce a call"),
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
            _ => return None,
        })
    }

    /// Builds the peer under `directory`. Its own tool skips what is up to date.
    pub(super) fn build(self, sources: &Path, directory: &Path) -> Column {
        print_to_stderr(format!("building the {} peer", self.title()));
        let package = format!("peer-{}", name_of(&self));
        let mut build;
        let program;
        if self == Self::Go {
            program = directory.join(package);
            build = Command::new("go");
            build.args(["build", "-buildvcs=false", "-o"]).arg(&program);
            build.current_dir(sources.join("go"));
        } else {
            program = directory.join("release").join(&package);
            build = Command::new("cargo");
            build.args([
                "build",
                "--quiet",
                "--release",
                "--locked",
                "--package",
                &package,
            ]);
            build
                .arg("--target-dir")
                .arg(directory)
                .current_dir(sources);
        }
        let program = run_build(build).map(|()| program);
        Column {
            name: self.title(),
            peer: Some(self),
            program,
            setup: None,
        }
    }
}

fn run_build(mut build: Command) -> Result<(), Failure> {
    let tool = build.get_program().display().to_string();
    match build.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(Failure::new(
            "no build",
            error_summary(&String::from_utf8_lossy(&output.stderr)),
        )),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Failure::new("missing", format!("`{tool}` is not on PATH")))
        }
        Err(error) => Err(Failure::new(
            "no build",
            format!("cannot start `{tool}`: {error}"),
        )),
    }
}

/// A peer, or gmp in one setup.
#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) peer: Option<Peer>,
    setup: Option<Setup>,
    program: Result<PathBuf, Failure>,
}

impl Column {
    pub(super) fn gmp(this_program: &Path, setup: Setup) -> Self {
        // Only a runtime can tell which mode it gets here, and whether it gets one.
        let (mode, program) = match setup.build() {
            Ok(runtime) => (runtime.mode().to_string(), Ok(this_program.to_owned())),
            Err(error) => {
                let mode = setup.mode.as_ref().map(name_of).unwrap_or_default();
                (mode, Err(Failure::new("missing", error)))
            }
        };
        let name = match &setup.policy {
            Choice::Default => format!("gmp {mode}"),
            policy => format!("gmp {mode}, {policy}"),
        };
        Self {
            name,
            peer: None,
            setup: Some(setup),
            program,
        }
    }

    /// The command that runs a workload once and prints its outcome.
    pub(super) fn command(
        &self,
        workload: &Workload,
        size: u64,
        procs: usize,
    ) -> Result<Command, Failure> {
        if let Some(reason) = self.peer.and_then(|peer| peer.lacks(workload)) {
            return Err(Failure::new("none", reason));
        }
        let mut command = Command::new(self.program.clone()?);
        let (size, procs) = (size.to_string(), procs.to_string());
        if let Some(setup) = &self.setup {
            command.args([
                "run",
                workload.name,
                "--json",
                "--size",
                &size,
                "--procs",
                &procs,
            ]);
            command.args(["--policy", &setup.policy.to_string()]);
            command.args(setup.mode.map(|mode| format!("--mode={}", name_of(&mode))));
        } else {
            command.args([workload.name, &size, &procs]);
        }
        Ok(command)
    }
}
