//! Where a recording goes, and what is left of it when something goes wrong.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs};

use gmp::Builder;
use gmp::diag::steplog::{Action, Entry};
use gmp::wait::Operation;
use gmp_test_support::ChildTest;

use crate::assert_has;
use crate::common::until;
use crate::record::{Log, Memory};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `body` in a child that records in a new folder. Returns the folder, and what it printed.
fn recorded_child(case: &str, body: impl FnOnce(&Path)) -> Option<(tempfile::TempDir, String)> {
    // A child may be killed, and would leave a folder of its own behind.
    let inherited = env::var_os("RECORDING").map(PathBuf::from);
    let folder = inherited.is_none().then(|| tempfile::tempdir().unwrap());
    let path = inherited.unwrap_or_else(|| folder.as_ref().unwrap().path().join("Run.gmp"));
    let (text, debug) = (
        path.to_str().unwrap(),
        format!(" Record = {} ", path.display()),
    );
    let variables = [("RECORDING", text), ("GMP_DEBUG", &debug)];
    let output = ChildTest::new(case, TIMEOUT)
        .variables(&variables)
        .run(|| body(&path))?;
    Some((
        folder?,
        String::from_utf8_lossy(&output.stderr).into_owned(),
    ))
}

fn read(path: impl AsRef<Path>) -> Log {
    Log::of(&fs::read(path).unwrap())
}

fn yields(count: usize) -> impl Fn() + Send + 'static {
    move || (0..count).for_each(|_| gmp::yield_now())
}

#[test]
fn a_program_that_exits_or_is_killed_leaves_its_steps() {
    for case in ["exit", "kill"] {
        let ended = recorded_child(case, |path| {
            let path = path.to_owned();
            gmp::run(move || {
                yields(5)();
                // Nothing but the passing of time has these few steps written.
                until(|| read(&path).count(Action::Yield) >= 5);
                if case == "kill" {
                    nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
                }
                process::exit(0);
            });
        });
        if let Some((folder, _)) = ended {
            let log = read(folder.path().join("Run.gmp"));
            assert!(log.was_cut_short && log.count(Action::Yield) >= 5);
        }
    }
}

#[test]
fn later_runtimes_and_child_processes_get_files_of_their_own() {
    let ended = recorded_child("several", |_| {
        if env::var_os("IS_GRANDCHILD").is_some() {
            return gmp::run(yields(4));
        }
        let first = Builder::new().build().unwrap();
        gmp::run(yields(2));
        first.run(yields(1));
        drop(first);
        gmp::run(yields(3));
        let mut again = Command::new(env::current_exe().unwrap());
        let status = again
            .args(env::args().skip(1))
            .env("IS_GRANDCHILD", "1")
            .status();
        assert!(status.unwrap().success());
    });
    let Some((folder, printed)) = ended else {
        return;
    };
    assert_eq!(read(folder.path().join("Run.gmp")).count(Action::Yield), 1);
    let logs = fs::read_dir(&folder)
        .unwrap()
        .map(|file| read(file.unwrap().path()));
    let mut counts = Vec::from_iter(logs.map(|log| (log.count(Action::Yield), log.was_cut_short)));
    counts.sort_unstable();
    assert_eq!(counts, [1, 2, 3, 4].map(|count| (count, false)));
    assert_eq!(
        printed
            .matches("is taken, so this runtime records in")
            .count(),
        3
    );
}

#[test]
fn a_file_that_cannot_be_made_is_an_error_unless_the_code_names_an_output() {
    let variables = [("GMP_DEBUG", "record=/no/such/Folder/run.gmp")];
    ChildTest::new("no folder", TIMEOUT)
        .variables(&variables)
        .passes(|| {
            let message = Builder::new().build().unwrap_err().to_string();
            assert_has(
                &message,
                &["GMP_DEBUG=", "cannot record in \"/no/such/Folder/run.gmp\""],
            );
            Builder::new().record(io::sink()).build().unwrap();
        });
}

/// Takes so many bytes, and then is full.
struct Small(Memory, usize);

impl Write for Small {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.1 == 0 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let length = bytes.len().min(self.1);
        self.1 -= length;
        self.0.write(&bytes[..length])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_ends_the_recording_with_a_warning_and_the_program_goes_on() {
    let printed = ChildTest::new("full", TIMEOUT).merge_output().passes(|| {
        let error = Builder::new()
            .record(Small(Memory::default(), 0))
            .build()
            .unwrap_err();
        assert_has(&error.to_string(), &["cannot write the recording"]);

        let memory = Memory::default();
        let runtime = Builder::new().record(Small(memory.clone(), 50_000)).build();
        runtime.unwrap().run(yields(30_000));
        let log = memory.log();
        assert!(log.was_cut_short && (1..30_000).contains(&log.count(Action::Yield)));
    });
    if let Some(printed) = printed {
        assert_eq!(
            printed.matches("the recording ends here").count(),
            1,
            "{printed}"
        );
    }
}

/// Takes the header, and then nothing until its channel is closed.
struct Stuck(Memory, Receiver<()>);

impl Write for Stuck {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.1.recv();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_stuck_disk_holds_up_no_goroutine_and_the_log_counts_what_it_lacks() {
    // The writer may take a full queue before it gets stuck, so these must fill two.
    const STEPS: u64 = 800_000;
    const LARGE: Action = Action::Network {
        at_least: u64::MAX,
        at_most: u64::MAX,
    };
    let printed = ChildTest::new("stuck", TIMEOUT).merge_output().passes(|| {
        let (memory, (allow, allowed)) = (Memory::default(), mpsc::channel());
        allow.send(()).unwrap();
        let runtime = Builder::new()
            .record(Stuck(memory.clone(), allowed))
            .build()
            .unwrap();
        runtime.run(|| {
            let operation = Operation::begin().unwrap();
            (0..STEPS).for_each(|_| operation.note(LARGE));
        });
        drop(allow);
        drop(runtime);
        let log = memory.log();
        let lost = log.others.iter().map(|entry| match entry {
            Entry::Lost { steps } => *steps,
            _ => 0,
        });
        let (lost, kept) = (lost.sum::<u64>(), log.count(LARGE) as u64);
        assert!(lost > 0 && !log.was_cut_short);
        assert!(
            (STEPS..STEPS + 100).contains(&(lost + kept)),
            "{lost} + {kept}"
        );
    });
    if let Some(printed) = printed {
        assert_has(&printed, &["output is too slow", "the recording lacks "]);
    }
}

/// Panics in every write but those of the thread that made it.
struct Panicking(std::thread::ThreadId);

impl Write for Panicking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        assert_eq!(std::thread::current().id(), self.0, "the reader is gone");
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn an_output_that_panics_ends_only_the_recording() {
    let output = ChildTest::new("panics", TIMEOUT).passes(|| {
        let builder = Builder::new().record(Panicking(std::thread::current().id()));
        assert_eq!(builder.build().unwrap().run(|| 6 * 7), 42);
    });
    output.inspect(|output| assert_has(output, &["the reader is gone"]));
}
