//! Comparisons from a user's own crate. The workloads here report set figures,
//! so that a loaded machine cannot change a verdict.

use std::cell::RefCell;
use std::rc::Rc;

use gmp::policy::Go;
use gmp_bench::{Comparison, Lab, MIN_ROUNDS, Metric, Outcome, Verdict, Workload, workloads};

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
