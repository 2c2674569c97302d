//! Where each column's programs come from. Cargo and Go skip what is up to date.

use std::cell::OnceCell;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gmp_bench::text::print_to_stderr;

use super::child::error_summary;
use super::column::{Peer, Suite};
use super::sources;
use crate::setup::name_of;
use crate::table::Failure;

#[derive(Debug)]
pub(super) struct Places {
    pub(super) this_program: PathBuf,
    /// Where the peers are built.
    build_dir: PathBuf,
    sources: PathBuf,
    /// Where the checkout's own programs are built. That of this program has most of what they need.
    target_dir: PathBuf,
    upstream: OnceCell<Result<PathBuf, Failure>>,
}

impl Places {
    /// Also unpacks the peers' sources.
    pub(super) fn new(build_dir: Option<&Path>) -> Result<Self> {
        let this_program = std::env::current_exe().context("cannot find this program")?;
        // There is none if this program was installed elsewhere.
        let target_dir = this_program.ancestors().nth(2);
        let target_dir = target_dir.filter(|target| target.join("CACHEDIR.TAG").exists());
        let build_dir = match (build_dir, target_dir) {
            (Some(directory), _) => std::path::absolute(directory)?,
            (None, Some(target)) => target.join("peers"),
            (None, None) => std::env::home_dir()
                .context("pass --build-dir")?
                .join(".cache/gmp-bench"),
        };
        let sources = build_dir.join("sources");
        sources::unpack(&sources)?;
        Ok(Self {
            target_dir: target_dir.unwrap_or(&build_dir).to_owned(),
            this_program,
            build_dir,
            sources,
            upstream: OnceCell::new(),
        })
    }

    /// Builds a peer's program for a suite, or gmp's if there is no peer.
    pub(super) fn build(&self, peer: Option<Peer>, suite: Suite) -> Result<PathBuf, Failure> {
        match (peer, suite) {
            (_, Suite::Futures) => self.in_checkout("gmp-bench-async", "async-workloads"),
            (Some(Peer::Go), Suite::Gateway) => self.go("./gateway", "peer-go-gateway"),
            (Some(Peer::Go), _) => self.go(".", "peer-go"),
            (Some(Peer::Tokio), Suite::Gateway) => self.rust_peer("peer-tokio-gateway"),
            (Some(Peer::Threads), Suite::Gateway) => self.in_checkout("gateway", "gateway-threads"),
            (_, Suite::Gateway) => self.in_checkout("gateway", "gateway"),
            (_, Suite::StdWaits) => self.in_checkout("gmp-bench-intercept", "std-waits"),
            (Some(peer), Suite::Standard) => self.rust_peer(&format!("peer-{}", name_of(&peer))),
            (None, Suite::Standard) => Ok(self.this_program.clone()),
        }
    }

    /// The server behind every column's gateway.
    pub(super) fn upstream(&self) -> Result<PathBuf, Failure> {
        let build = || self.in_checkout("gateway", "gateway-upstream");
        self.upstream.get_or_init(build).clone()
    }

    fn go(&self, package: &str, name: &str) -> Result<PathBuf, Failure> {
        let program = self.build_dir.join(name);
        let mut build = Command::new("go");
        build.args(["build", "-buildvcs=false", "-o"]);
        build.arg(&program).arg(package);
        run_build(name, build.current_dir(self.sources.join("go"))).map(|()| program)
    }

    fn rust_peer(&self, name: &str) -> Result<PathBuf, Failure> {
        cargo(&self.sources, &self.build_dir, name, name)
    }

    /// These programs depend on gmp's crates by path, so this one cannot carry their sources.
    fn in_checkout(&self, package: &str, name: &str) -> Result<PathBuf, Failure> {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        if !checkout.join("examples/gateway/Cargo.toml").exists() {
            return Err(Failure::new(
                "missing",
                "this workload needs the checkout of gmp in which gmp-bench was built",
            ));
        }
        cargo(&checkout, &self.target_dir, package, name)
    }
}

fn cargo(workspace: &Path, target: &Path, package: &str, name: &str) -> Result<PathBuf, Failure> {
    let mut build = Command::new("cargo");
    build.args(["build", "--quiet", "--release", "--locked"]);
    build.args(["--package", package, "--bin", name, "--target-dir"]);
    run_build(name, build.arg(target).current_dir(workspace))?;
    Ok(target.join("release").join(name))
}

fn run_build(name: &str, build: &mut Command) -> Result<(), Failure> {
    print_to_stderr(format!("building {name}"));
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
