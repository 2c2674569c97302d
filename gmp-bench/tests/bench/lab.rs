//! Comparisons from a user's own crate. The workloads here report set figures,
//! so that a loaded machine cannot change a verdict.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gmp::policy::Go;
use gmp_bench::{
    Comparison, Lab, MIN_ROUNDS, Measure, Metric, Outcome, Verdict, Workload, workloads,
};

use crate::texts_of;

/// Takes 1 ms for each P, and has one sample on time for each P, out of four.
const BY_PROCS: Workload = Workload::new(
    "by-procs",
    100,
    |runtime, _| {
        let mut outcome = Outcome::default();
        outcome.wall_ns = 1_000_000 * runtime.procs() as u64;
        outcome.lateness_ns = vec![7_000; 4];
        outcome.lateness_ns[..runtime.procs()].fill(0);
        Ok(outcome)
    },
    |_, _| Some(0),
);

fn lab_of(policies: &[(&str, usize)]) -> Lab {
    let lab = Lab::new().rounds(MIN_ROUNDS);
    policies.iter().fold(lab, |lab, &(name, procs)| {
        lab.runtime(name, move |builder| builder.procs(procs).build())
    })
}

fn verdicts(comparison: &Comparison) -> Vec<(f64, Verdict)> {
    Vec::from_iter(comparison.rows.iter().map(|row| (row.ratio, row.verdict)))
}

#[test]
fn the_ratio_is_b_over_a_and_the_verdict_is_about_b() {
    let lab = lab_of(&[("two", 2), ("one", 1), ("three", 3), ("twin", 2)]).workload(&BY_PROCS);
    let comparison = lab.compare().unwrap();
    assert_eq!(
        verdicts(&comparison),
        [
            (0.5, Verdict::Faster),
            (1.5, Verdict::Slower),
            (1.0, Verdict::Same)
        ]
    );
    let row = &comparison.rows[1];
    assert_eq!((&*row.a.policy, &*row.b.policy), ("two", "three"));
    assert_eq!(
        (row.a.wall_ms, row.b.wall_ms, row.b.p99_late_us),
        (2.0, 3.0, 7.0)
    );

    let lenient = lab.margin(0.6).compare().unwrap();
    assert_eq!(
        verdicts(&lenient)[..2],
        [(0.5, Verdict::Faster), (1.5, Verdict::Same)]
    );
}

#[test]
fn where_more_is_better_the_better_b_is_still_below_one() {
    let mut workload = BY_PROCS;
    workload.metrics = &[Metric::OnTime];
    let comparison = lab_of(&[("a", 1), ("b", 2)])
        .workload(&workload)
        .compare()
        .unwrap();
    assert_eq!(verdicts(&comparison), [(0.5, Verdict::Faster)]);
    assert_eq!(
        (comparison.rows[0].a.value, comparison.rows[0].b.value),
        (25.0, 50.0)
    );
}

#[test]
fn each_measure_of_a_closure_gets_a_verdict() {
    let measures = [
        Measure::higher_is_better("rows/s"),
        Measure::lower_is_better("errors"),
        Measure::lower_is_better("retries"),
    ];
    let comparison = lab_of(&[("a", 1), ("b", 2)])
        .measure("import", measures, |runtime| {
            let procs = runtime.procs() as f64;
            Ok([procs, procs - 1.0, 0.0])
        })
        .compare()
        .unwrap();
    let expected = [
        (0.5, Verdict::Faster),
        (1e4, Verdict::Slower),
        (1.0, Verdict::Same),
    ];
    assert_eq!(verdicts(&comparison), expected);
    let texts = texts_of(&comparison.plot().unwrap());
    assert!(texts.contains(&"import: errors".to_owned()), "{texts:?}");
}

#[test]
fn a_timed_closure_runs_on_a_goroutine() {
    let comparison = lab_of(&[("a", 1), ("b", 1)])
        .time("nap", || {
            assert!(gmp::in_goroutine());
            gmp::sleep(Duration::from_millis(2));
        })
        .compare()
        .unwrap();
    let samples = &comparison.rows[0].b.samples;
    assert_eq!(samples.len(), MIN_ROUNDS);
    assert!(samples.iter().all(|&millis| millis >= 2.0), "{samples:?}");
}

/// A costs 1. B costs what `cost` says, from the number of its runs so far.
fn lab_where_b_costs(cost: impl Fn(usize) -> f64 + 'static) -> Lab {
    let runs = AtomicUsize::new(0);
    let lab = Lab::new().warm_up(0);
    lab.runtime("a", |builder| builder.procs(1).build())
        .runtime("b", |builder| builder.procs(2).build())
        .measure("job", [Measure::lower_is_better("ms")], move |runtime| {
            let is_b = runtime.procs() == 2;
            Ok([if is_b {
                cost(runs.fetch_add(1, Relaxed))
            } else {
                1.0
            }])
        })
}

#[test]
fn the_rounds_go_on_until_the_verdict_is_settled_or_the_time_is_used() {
    let end_of = |lab: Lab| {
        let row = lab.compare().unwrap().rows.remove(0);
        (row.verdict, row.rounds)
    };
    let hour = Duration::from_secs(3600);
    assert_eq!(
        end_of(lab_where_b_costs(|_| 2.0).budget(hour)),
        (Verdict::Slower, 12)
    );

    // One look at 12 rounds can leave one outlier out. An early look, as one of several, cannot.
    let small = || lab_where_b_costs(|run| if run == 0 { 1.0 } else { 2.0 }).margin(0.0);
    assert_eq!(end_of(small().rounds(12)), (Verdict::Slower, 12));
    assert_eq!(end_of(small().budget(hour)), (Verdict::Slower, 20));
    assert_eq!(
        end_of(small().budget(Duration::ZERO)),
        (Verdict::Inconclusive, MIN_ROUNDS)
    );
}

#[test]
fn a_stop_keeps_the_whole_rounds_and_gives_no_verdict_on_too_few() {
    let stop = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&stop);
    let lab = lab_where_b_costs(move |run| {
        flag.store(run == 5, Relaxed);
        2.0
    });
    let comparison = lab.stop_when(stop).compare().unwrap();
    assert!(comparison.interrupted);
    assert_eq!(verdicts(&comparison), [(2.0, Verdict::Inconclusive)]);
    // The sixth round is whole if A ran first.
    assert!((5..=6).contains(&comparison.rows[0].rounds));
}

#[test]
fn each_round_runs_both_and_either_may_go_first() {
    let builds = Rc::new(RefCell::new(Vec::new()));
    let mut lab = Lab::new().workload(&BY_PROCS).procs(1).rounds(40);
    for name in ["a", "b"] {
        let builds = Rc::clone(&builds);
        lab = lab.policy(name, move || {
            builds.borrow_mut().push(name);
            Go::new()
        });
    }
    assert_eq!(lab.compare().unwrap().rows[0].rounds, 40);
    let builds = builds.borrow();
    let mut rounds = Vec::from_iter(builds.rchunks(2).take(40));
    rounds.sort();
    rounds.dedup();
    assert_eq!(rounds, [["a", "b"], ["b", "a"]]);
}

#[test]
fn a_wrong_result_names_the_workload_and_the_policy() {
    let mut workload = BY_PROCS;
    workload.checksum = |_, procs| Some(procs - 1);
    let error = lab_of(&[("a", 1), ("b", 2)])
        .workload(&workload)
        .compare()
        .unwrap_err();
    assert_eq!(
        format!("{error:#}"),
        "by-procs under \"b\": wrong result: 0, where 1 is right"
    );
}

#[test]
fn a_wrong_setting_is_refused() {
    let pair = || lab_of(&[("a", 1), ("b", 1)]).workload(&BY_PROCS);
    for (lab, cause) in [
        (lab_of(&[("a", 1)]), "needs two policies"),
        (lab_of(&[("a", 1), ("b", 0)]), "cannot build \"b\""),
        (pair().rounds(MIN_ROUNDS - 1), "from 8 to 1000, not 7"),
        (pair().margin(f64::NAN), "margin"),
        (pair().shrink(0), "shrink"),
        (pair().measure("none", [], |_| Ok([])), "none has no metric"),
        (lab_where_b_costs(|_| f64::NAN), "\"ms\" is NaN"),
        (
            pair().workload(workloads::find("http").unwrap()),
            "http cannot be repeated",
        ),
    ] {
        let error = lab.compare().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_name_in_a_plot_stays_text() {
    let name = "</text><script>&amp;\"";
    let lab = lab_of(&[("bell\u{7}", 1), (name, 2)]).workload(&BY_PROCS);
    let comparison = lab.compare().unwrap();
    let texts = texts_of(&comparison.plot().unwrap());
    for text in ["A = bell\u{fffd}", &format!("B = {name}"), "by-procs"] {
        assert!(texts.iter().any(|found| found == text), "{text}: {texts:?}");
    }
    let texts = texts_of(&comparison.plot_sweep("key", &[name]).unwrap());
    assert!(texts.iter().any(|found| found == name), "{texts:?}");
}
