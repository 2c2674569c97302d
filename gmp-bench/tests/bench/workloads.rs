//! The library: workloads, their checks and their figures.

use gmp::policy::Spec;
use gmp::{Builder, Mode};
use gmp_bench::workloads::{self, find};
use gmp_bench::{MAX_SIZE, Metric, Outcome, Workload, median};

fn outcome(checksum: u64, lateness_ns: &[u64]) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.wall_ns = 8_000_000;
    outcome.checksum = checksum;
    outcome.lateness_ns = lateness_ns.to_vec();
    outcome
}

#[test]
fn the_workloads_for_policies_are_right_at_uneven_sizes_under_every_preset() {
    // The last starves the global queue, and the workloads must end all the same.
    let names = Spec::presets().iter().map(|preset| preset.name());
    for name in names.chain(["go,global-every=never"]) {
        for procs in [1, 2] {
            let policy = name.parse::<Spec>().unwrap().build();
            let runtime = Builder::new().procs(procs).policy(policy).build().unwrap();
            for workload in workloads::RACE.iter().chain(workloads::LAB) {
                for size in [1, 23] {
                    workload.run(&runtime, size).unwrap();
                }
            }
            for batched in ["spawn", "fan-out"] {
                let outcome = find(batched).unwrap().run(&runtime, 1_001).unwrap();
                assert_eq!(outcome.checksum, 500_500);
            }
        }
    }
}

#[test]
fn the_workloads_beside_hogs_give_their_readings() {
    for name in ["fair", "priority"] {
        let policy = name.parse::<Spec>().unwrap().build();
        let runtime = Builder::new().procs(2).policy(policy).build().unwrap();
        for workload in workloads::HOGS {
            workload.run(&runtime, 3).unwrap();
        }
    }
}

#[test]
fn a_wrong_result_is_an_error() {
    let runtime = Builder::new().procs(1).build().unwrap();
    let broken = Workload::new("broken", 10, |_, _| Ok(outcome(44, &[])), |_, _| Some(45));
    let error = broken.run(&runtime, 10).unwrap_err();
    assert_eq!(error.to_string(), "wrong result: 44, where 45 is right");
}

#[test]
fn a_probe_without_samples_is_an_error() {
    let burst = find("cold-burst").unwrap();
    burst.check(5, 1, &outcome(5, &[0])).unwrap();
    let error = burst.check(5, 1, &outcome(5, &[])).unwrap_err();
    assert!(error.to_string().contains("no reading"), "{error}");
}

#[test]
fn sizes_past_a_limit_are_refused() {
    let runtime = Builder::new().procs(1).mode(Mode::Threads).build().unwrap();
    let skynet = find("skynet").unwrap();
    for (size, cause) in [
        (0, "size 0"),
        (MAX_SIZE + 1, "not from 1"),
        (36_009, "4001 threads"),
    ] {
        let error = skynet.run(&runtime, size).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn figures_are_in_their_units() {
    let run = outcome(0, &[9_000_000, 1_000, 3_000]);
    let value = |metric| find("yield").unwrap().value(metric, 20, &run);
    assert_eq!(value(Metric::NanosPerOp), 4_000.0);
    assert_eq!(value(Metric::MicrosPerTask), 4.0);
    assert_eq!(value(Metric::TotalMillis), 8.0);
    assert_eq!(value(Metric::MedianLateness), 3.0);
    assert_eq!(value(Metric::WorstLateness), 9.0);
    assert_eq!(value(Metric::TailLateness), 9_000.0);
    assert_eq!(value(Metric::OnTime), 0.0);
    assert_eq!(median([4.0, 1.0, 2.0, 100.0]), 3.0);
}

#[test]
fn requests_are_counted_wherever_a_read_splits_them() {
    let bytes = b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\r\n\r\nGET /\r\n";
    for split in 0..bytes.len() {
        let mut requests = gmp_bench::hello::Requests::default();
        assert_eq!(
            requests.count(&bytes[..split]) + requests.count(&bytes[split..]),
            2
        );
    }
}
