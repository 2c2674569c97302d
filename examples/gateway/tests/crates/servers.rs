//! Private database servers, each on a free port of loopback and in a temporary folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User, chown};
use tempfile::TempDir;

use crate::support::{TIMEOUT, intercepted};

/// Tells a test's child process where its parent's server is.
const PORT: &str = "GMP_TEST_PORT";

/// As [`intercepted`], with a server at [`port`]. The parent owns the server, and so stops it even
/// if the child has to be killed.
pub(crate) fn intercepted_beside(start: fn() -> Option<Server>, body: fn()) {
    if gmp_test_support::current_case().is_some() {
        intercepted(&[], body);
    } else if let Some(server) = start() {
        intercepted(&[(PORT, &server.port.to_string())], body);
    }
}

pub(crate) fn port() -> u16 {
    env::var(PORT).unwrap().parse().unwrap()
}

pub(crate) struct Server {
    pub(crate) port: u16,
    process: Child,
    _folder: TempDir,
}

impl Server {
    pub(crate) fn redis() -> Option<Self> {
        let program = find_or_skip("redis-server", "redis-server")?;
        let folder = TempDir::new().unwrap();
        Some(Self::start(folder, "Ready to accept connections", |port| {
            let mut redis = Command::new(&program);
            redis.args(["--bind", "127.0.0.1", "--port", port, "--save", ""]);
            redis
        }))
    }

    pub(crate) fn postgres() -> Option<Self> {
        let initdb = find_or_skip("initdb", "postgresql")?;
        let folder = TempDir::new().unwrap();
        // PostgreSQL refuses to run as root.
        let nobody = || User::from_name("nobody").unwrap().unwrap();
        let user = Uid::effective().is_root().then(nobody);
        if let Some(user) = &user {
            chown(folder.path(), Some(user.uid), Some(user.gid)).unwrap();
        }
        let command = |program| {
            let mut command = Command::new(initdb.with_file_name(program));
            if let Some(user) = &user {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command.args(["-D", "data"]);
            command
        };
        let output = command("initdb")
            .args([
                "--username=test",
                "--auth=trust",
                "--no-sync",
                "--no-locale",
            ])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        Some(Self::start(folder, "ready to accept connections", |port| {
            let mut postgres = command("postgres");
            // No Unix socket, and no fsync.
            postgres.args(["-h", "127.0.0.1", "-p", port, "-k", "", "-F"]);
            postgres
        }))
    }

    /// Returns when the server has logged `ready`, by which time the port is its own.
    fn start(folder: TempDir, ready: &str, command: impl Fn(&str) -> Command) -> Self {
        let (log_path, start) = (folder.path().join("log"), Instant::now());
        loop {
            // Neither server can pick a port, and another test may take this one before it does.
            let free = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr());
            let (port, log) = (free.unwrap().port(), File::create(&log_path).unwrap());
            let mut process = command(&port.to_string())
                .current_dir(&folder)
                .env("LC_ALL", "C")
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap();
            let log = || fs::read_to_string(&log_path).unwrap();
            while process.try_wait().unwrap().is_none() {
                if log().contains(ready) {
                    return Self {
                        port,
                        process,
                        _folder: folder,
                    };
                }
                if start.elapsed() > TIMEOUT {
                    process.kill().unwrap();
                }
                thread::sleep(Duration::from_millis(5));
            }
            let log = log();
            assert!(log.contains("Address already in use"), "no server:\n{log}");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGKILL would leave PostgreSQL's children and shared memory behind.
        kill(Pid::from_raw(self.process.id() as i32), Signal::SIGINT).unwrap();
        self.process.wait().unwrap();
    }
}

/// Looks on `PATH`, and where Debian keeps PostgreSQL's programs.
fn find_or_skip(program: &str, package: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let found = env::split_paths(&path)
        .chain(versions.map(|version| version.unwrap().path().join("bin")))
        .map(|folder| folder.join(program))
        .find(|file| file.is_file());
    if found.is_none() {
        let cause = format!("`{program}` was not found; install the package {package}");
        assert!(!servers_are_required(), "{cause}");
        // The harness hides what `eprintln!` prints in a test that passes.
        let test = thread::current().name().unwrap().to_owned();
        let line = format!("SKIPPED {test}: {cause}\n");
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    found
}

fn servers_are_required() -> bool {
    let setting = env::var("GMP_TEST_SERVERS").unwrap_or_default();
    match setting.trim().to_lowercase().as_str() {
        "" => false,
        "required" => true,
        _ => panic!("GMP_TEST_SERVERS is {setting:?}, but can only be `required` or empty"),
    }
}
