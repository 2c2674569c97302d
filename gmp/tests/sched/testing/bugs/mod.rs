//! `explore` finds each of twelve known bugs, its seed brings that back, and their twins pass.

mod programs;

use gmp::chan::bounded;
use gmp::sync::{Condvar, Mutex, RwLock, WaitGroup};
use gmp::testing::{Builder, FailureKind};
use gmp::{scope, select, sleep, spawn};

use self::programs::{PROGRAMS, Program, Symptom};

const RUNS: u64 = 1000;

#[test]
fn each_bug_is_found_and_its_seed_replays_it_every_time() {
    for Program { name, symptom, run } in PROGRAMS {
        let kind = match symptom {
            Symptom::Deadlock => FailureKind::Deadlock,
            Symptom::Leak => FailureKind::Leftover,
            Symptom::Panic => FailureKind::Panic,
        };
        let explored = Builder::new().try_explore(RUNS, move || run(false));
        let found = explored.expect_err(name);
        let report = found.to_string();
        assert_eq!(found.kind(), kind, "{name}: {report}");
        println!(
            "{name}: run {}, {} switches",
            found.runs(),
            found.switches()
        );

        let (_, seed) = report.rsplit_once("GMP_TEST_SEED=").unwrap();
        let replay = || Builder::new().try_replay(seed, move || run(false));
        let first = replay().expect_err(name);
        assert_eq!(first.kind(), kind, "{name}: {first}");
        for _ in 1..100 {
            assert_eq!(replay().expect_err(name).to_string(), first.to_string());
        }
    }
}

#[test]
fn no_mended_twin_is_reported() {
    for Program { name, run, .. } in PROGRAMS {
        let explored = Builder::new().try_explore(RUNS, move || run(true));
        explored.expect(name);
    }
}
