//! A P has one holder at a time, whoever reaches for it. Each holder counts itself in the P's
//! private half, where loom reports any two accesses that are not ordered.

use std::sync::Arc;

use crate::fork;
use crate::lease::{Held, Lease, Loan};

fn lent() -> (Arc<Lease<u32>>, Loan) {
    let lease = Arc::new(Lease::new(0));
    let loan = use_and_lend(lease.acquire());
    (lease, loan)
}

fn use_and_lend(mut p: Held<'_, u32>) -> Loan {
    *p += 1;
    let loan = p.loan();
    p.lend();
    loan
}

fn runtime_call(lease: &Lease<u32>, loan: Loan) -> bool {
    lease.reclaim(loan).map(use_and_lend).is_some()
}

/// The monitor's part, and that of the M which is handed the P.
fn retake(lease: &Lease<u32>, loan: Loan) -> Option<Loan> {
    lease.retake(loan).then(|| use_and_lend(lease.acquire()))
}

fn visit(lease: &Lease<u32>) -> bool {
    lease.visit(|uses| *uses += 1).is_some()
}

/// Checks that the P is in order under `loan`, and was used once at first and once per success.
fn assert_uses(lease: &Lease<u32>, loan: Loan, successes: &[bool]) {
    let expected = 1 + successes.iter().filter(|&&success| success).count();
    assert_eq!(*lease.reclaim(loan).unwrap() as usize, expected);
}

#[test]
fn a_p_is_never_retaken_in_the_middle_of_a_runtime_call() {
    loom::model(|| {
        let (lease, loan) = lent();
        let monitor = fork(&lease, move |lease| retake(lease, loan));
        let [first, second] = [runtime_call(&lease, loan), runtime_call(&lease, loan)];
        let retaken = monitor.join().unwrap();
        assert!(first || !second, "a void loan came back to life");
        assert!(second || retaken.is_some());
        assert_eq!(lease.honours(loan), retaken.is_none());
        let successes = [first, second, retaken.is_some()];
        assert_uses(&lease, retaken.unwrap_or(loan), &successes);
    });
}

#[test]
fn a_thief_s_visit_delays_a_runtime_call_but_never_fails_it() {
    loom::model(|| {
        let (lease, loan) = lent();
        let thief = fork(&lease, visit);
        assert!(runtime_call(&lease, loan));
        assert!(lease.enter_syscall(loan) && lease.exit_syscall(loan));
        assert_uses(&lease, loan, &[true, thief.join().unwrap()]);
    });
}

#[test]
fn a_visit_a_retake_and_a_runtime_call_exclude_each_other() {
    loom::model(|| {
        let (lease, loan) = lent();
        let thief = fork(&lease, visit);
        let monitor = fork(&lease, move |lease| retake(lease, loan));
        let called = runtime_call(&lease, loan);
        let (visited, retaken) = (thief.join().unwrap(), monitor.join().unwrap());
        let successes = [called, visited, retaken.is_some()];
        assert_uses(&lease, retaken.unwrap_or(loan), &successes);
    });
}

#[test]
fn a_p_in_a_system_call_goes_to_its_m_the_monitor_or_a_returning_m() {
    loom::model(|| {
        let (lease, loan) = lent();
        assert!(lease.enter_syscall(loan));
        let monitor = fork(&lease, move |lease| retake(lease, loan));
        let returning = fork(&lease, |lease| {
            (lease.retake_from_syscall()).then(|| use_and_lend(lease.acquire()))
        });
        let kept = lease.exit_syscall(loan);
        let (retaken, taken) = (monitor.join().unwrap(), returning.join().unwrap());
        assert!(taken.is_none() || !kept && retaken.is_none());
        let new_loan = retaken.or(taken);
        assert!(kept || new_loan.is_some());
        assert_uses(&lease, new_loan.unwrap_or(loan), &[new_loan.is_some()]);
    });
}

#[test]
fn a_late_retake_does_not_touch_the_next_holder() {
    loom::model(|| {
        let (lease, loan) = lent();
        let p = lease.reclaim(loan).unwrap();
        let monitor = fork(&lease, move |lease| lease.retake(loan));
        p.release();
        let next_loan = use_and_lend(lease.acquire());
        assert!(!monitor.join().unwrap());
        assert_uses(&lease, next_loan, &[true]);
    });
}
