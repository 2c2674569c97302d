//! The kit's claims about time, and its audit of the seam: a flawed policy for each check.

use gmp_policy::conformance::{Check, Conformance, Failure};
use gmp_policy::sim::VirtualG;
use gmp_policy::{Fair, Go};

use crate::kit::assert_fails;
use crate::sim::{ms, us};
use crate::text::spec;
use crate::timed::{Flaw, Timed};

fn kit(flaw: Flaw) -> Conformance<impl Fn() -> Timed<VirtualG>> {
    Conformance::new(move || Timed::new(flaw)).cases(120)
}

/// About how many steps the shortest case has. A case begins with dozens or hundreds.
fn steps(failure: &Failure) -> usize {
    let text = failure.to_string();
    let case = text.split("shortest case").nth(1).unwrap();
    let case = case.split("history:").next().unwrap();
    case.matches('[').count() + case.matches(", ").count()
}

#[track_caller]
fn assert_caught(result: Result<(), Failure>, check: Check, words: &str) {
    let failure = result.expect_err(words);
    assert_fails(&failure, check, words);
    assert!(steps(&failure) <= 12, "{} steps", steps(&failure));
}

#[test]
fn the_policy_that_the_flaws_are_put_in_meets_every_claim_without_them() {
    let kit = kit(Flaw::None).shares_within(0.1).caps_within(0.1);
    let kit = kit.urgent_wait(ms(1)).urgent_wait_at_checkpoints(us(50));
    kit.cases(200).assert();
}

#[test]
fn shares_must_follow_the_weights_and_idle_time_earns_none() {
    let run = |flaw| kit(flaw).shares_within(0.2).run();
    assert_caught(run(Flaw::IgnoresWeights), Check::Shares, "and was due");
    assert_caught(run(Flaw::BanksIdleTime), Check::Shares, "and was due");
}

#[test]
fn a_cap_must_be_neither_passed_nor_undercut() {
    let run = |flaw| kit(flaw).caps_within(0.2).run();
    assert_caught(run(Flaw::IgnoresCaps), Check::Caps, "of the CPU\n");
    assert_caught(run(Flaw::GivesNoSlice), Check::Caps, "of the CPU\n");
    assert_caught(run(Flaw::HoldsTwiceAsLong), Check::Caps, "got only");
}

#[test]
fn an_urgent_g_must_preempt_whatever_wakes_it() {
    let at_checkpoints = |flaw| kit(flaw).urgent_wait_at_checkpoints(us(50)).run();
    assert_caught(
        at_checkpoints(Flaw::NeverPreempts),
        Check::UrgentWait,
        "ms\nseed",
    );
    assert_eq!(at_checkpoints(Flaw::MissesTimers), Ok(()));
    let any = |flaw| kit(flaw).urgent_wait(ms(1)).run();
    assert_caught(any(Flaw::MissesTimers), Check::UrgentWait, "over 1ms");
}

#[test]
fn a_bound_that_the_monitor_cannot_keep_fails() {
    let kit = kit(Flaw::None).urgent_wait(us(100));
    assert_caught(kit.run(), Check::UrgentWait, "[hog ");
}

#[test]
fn a_percentile_excuses_that_many_long_waits_and_no_more() {
    let kit = || kit(Flaw::SkipsOnePreemptionInTwenty).urgent_wait_at_checkpoints(us(50));
    kit().urgent_percentile(80).assert();
    assert_caught(
        kit().urgent_percentile(99).run(),
        Check::UrgentWait,
        "over 50µs",
    );
}

#[test]
fn go_meets_none_of_the_claims() {
    let kit = || Conformance::new(Go::new).cases(40);
    let check = |result: Result<(), Failure>| result.unwrap_err().check();
    assert_eq!(check(kit().shares_within(0.3).run()), Check::Shares);
    assert_eq!(check(kit().caps_within(0.3).run()), Check::Caps);
    assert_eq!(check(kit().urgent_wait(ms(1)).run()), Check::UrgentWait);
}

#[test]
fn fair_owes_a_late_group_nothing_for_a_chain_that_ran_alone() {
    let kit = Conformance::new(Fair::new).seed(33).cases(1);
    kit.shares_within(0.1).assert();
}

#[test]
fn priority_bounds_every_urgent_wait_if_it_does_not_age() {
    let spec = spec("priority,ageing=never");
    let kit = Conformance::new(|| spec.build()).seed(88).cases(200);
    kit.urgent_wait(ms(1))
        .urgent_wait_at_checkpoints(us(50))
        .assert();
}

#[test]
fn misuse_of_the_seam_is_caught_without_any_claim() {
    for (flaw, check, words) in [
        (Flaw::HidesHeldGs, Check::ExactlyOnce, "`throttled_until`"),
        (
            Flaw::ReleasesEarlierThanItSays,
            Check::HeldUntil,
            "but a spinner there finds",
        ),
        (
            Flaw::NeverReleases,
            Check::HeldUntil,
            "no search there found",
        ),
        (
            Flaw::HoldsAtShutdown,
            Check::HeldUntil,
            "after `shutting_down`",
        ),
        (
            Flaw::PreemptsForEquals,
            Check::Preemption,
            "picked the same G",
        ),
        (Flaw::PreemptsNoSuchP, Check::Preemption, "has never had"),
        (Flaw::LooksWithoutTracking, Check::Preemption, "is `Off`"),
        (Flaw::WritesToRunningG, Check::Preemption, "only to be read"),
    ] {
        assert_caught(kit(flaw).cases(400).run(), check, words);
    }
}

#[test]
#[should_panic = "such as 0.1 for 10%, not 10"]
fn a_tolerance_in_percent_is_refused() {
    let _ = kit(Flaw::None).shares_within(10.0);
}
