//! A P has one holder at a time, whoever reaches for it. Each holder counts itself in the P's
//! private half, where loom reports any two accesses that are not ordered.

use std::sync::Arc;

use crate::lease::{Grip, Held, Lease, Permit};
use crate::{fork, race};

/// One M's tenure of a P.
#[derive(Clone)]
pub(crate) struct Tenure {
    pub(crate) permit: Permit,
    pub(crate) grip: Arc<Grip>,
}

impl Tenure {
    pub(crate) fn begin<T>(lease: &Lease<T>) -> (Held<'_, T>, Self) {
        let grip = Arc::default();
        let (p, permit) = lease.acquire(&grip);
        (p, Self { permit, grip })
    }

    pub(crate) fn reclaim<'a, T>(&self, lease: &'a Lease<T>) -> Option<Held<'a, T>> {
        // SAFETY: the permit came with this grip, and each model lends before it reclaims.
        unsafe { lease.reclaim(self.permit, &self.grip) }
    }

    pub(crate) fn retake<T>(&self, lease: &Lease<T>) -> bool {
        // SAFETY: the permit came with this grip.
        unsafe { lease.retake(self.permit, &self.grip) }
    }

    fn use_and_lend(&self, mut p: Held<'_, u32>) {
        *p.get_mut() += 1;
        p.lend(&self.grip);
    }

    fn runtime_call(&self, lease: &Lease<u32>) -> bool {
        self.reclaim(lease).map(|p| self.use_and_lend(p)).is_some()
    }

    /// Checks that the P is in order, and was used once at first and once per success.
    fn assert_uses(&self, lease: &Lease<u32>, successes: &[bool]) {
        let expected = 1 + successes.iter().filter(|&&success| success).count();
        assert_eq!(*self.reclaim(lease).unwrap().get() as usize, expected);
    }
}

fn acquire(lease: &Lease<u32>) -> Tenure {
    let (p, tenure) = Tenure::begin(lease);
    tenure.use_and_lend(p);
    tenure
}

fn lent() -> (Arc<Lease<u32>>, Tenure) {
    let lease = Arc::new(Lease::new(0, 0));
    let tenure = acquire(&lease);
    (lease, tenure)
}

/// The monitor's part, and that of the M which is handed the P.
fn monitor(victim: &Tenure) -> impl FnOnce(&Lease<u32>) -> Option<Tenure> + 'static {
    let victim = victim.clone();
    move |lease| victim.retake(lease).then(|| acquire(lease))
}

#[test]
fn a_p_is_never_retaken_in_the_middle_of_a_runtime_call() {
    loom::model(|| {
        let (lease, tenure) = lent();
        let caller = tenure.clone();
        let calls = move |lease: &_| [caller.runtime_call(lease), caller.runtime_call(lease)];
        let ([first, second], retaken) = race(&lease, calls, monitor(&tenure));
        assert!(first || !second, "a void permit came back to life");
        assert!(second || retaken.is_some());
        assert_eq!(lease.honours(tenure.permit), retaken.is_none());
        let successes = [first, second, retaken.is_some()];
        retaken.unwrap_or(tenure).assert_uses(&lease, &successes);
    });
}

#[test]
fn two_takers_and_a_runtime_call_exclude_each_other() {
    crate::model_with_preemptions(3, || {
        let (lease, tenure) = lent();
        let takers = [(); 2].map(|()| fork(&lease, monitor(&tenure)));
        let called = tenure.runtime_call(&lease);
        let [first, second] = takers.map(|taker| taker.join().unwrap());
        assert!(first.is_none() || second.is_none());
        let retaken = first.or(second);
        let successes = [called, retaken.is_some()];
        retaken.unwrap_or(tenure).assert_uses(&lease, &successes);
    });
}

#[test]
fn a_p_in_a_system_call_goes_to_its_m_the_monitor_or_a_returning_m() {
    crate::model_with_preemptions(3, || {
        let (lease, tenure) = lent();
        let monitor = fork(&lease, monitor(&tenure));
        let returning = fork(&lease, |lease| {
            lease.retake_from_syscall().then(|| acquire(lease))
        });
        let entered = (tenure.reclaim(&lease)).map(|mut p| {
            *p.get_mut() += 1;
            p.enter_syscall(&tenure.grip);
        });
        let kept = lease.exit_syscall(tenure.permit);
        let (retaken, taken) = (monitor.join().unwrap(), returning.join().unwrap());
        assert!(taken.is_none() || !kept && retaken.is_none());
        let successor = retaken.or(taken);
        assert!(kept || successor.is_some());
        let successes = [entered.is_some(), successor.is_some()];
        successor.unwrap_or(tenure).assert_uses(&lease, &successes);
    });
}

#[test]
fn a_late_retake_does_not_touch_the_next_holder() {
    loom::model(|| {
        let (lease, tenure) = lent();
        let p = tenure.reclaim(&lease).unwrap();
        let monitor = fork(&lease, monitor(&tenure));
        let next = if crate::toss() {
            p.release(&tenure.grip);
            acquire(&lease)
        } else {
            let (permit, grip) = (p.transfer(&tenure.grip), Arc::default());
            let resumed = Tenure { permit, grip };
            assert!(resumed.runtime_call(&lease));
            resumed
        };
        assert!(monitor.join().unwrap().is_none());
        next.assert_uses(&lease, &[true]);
    });
}
