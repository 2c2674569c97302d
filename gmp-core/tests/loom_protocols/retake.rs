//! A P has one holder at a time, whoever reaches for it. Each holder counts itself in the P's
//! private half, where loom reports any two accesses that are not ordered.

use std::sync::Arc;

use crate::p_status::{PGuard, PStatus, PToken, PinFlag};
use crate::{fork, race};

/// An M that has been given a P.
#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) token: PToken,
    pub(crate) flag: Arc<PinFlag>,
}

impl Machine {
    pub(crate) fn begin<T>(status: &PStatus<T>) -> (PGuard<'_, T>, Self) {
        let flag = Arc::default();
        let (p, token) = status.acquire(&flag);
        (p, Self { token, flag })
    }

    pub(crate) fn pin<'a, T>(&self, status: &'a PStatus<T>) -> Option<PGuard<'a, T>> {
        // SAFETY: the token came with this flag, and each model unpins before it pins.
        unsafe { status.pin(self.token, &self.flag) }
    }

    pub(crate) fn retake<T>(&self, status: &PStatus<T>) -> bool {
        // SAFETY: the token came with this flag.
        unsafe { status.retake(self.token, &self.flag) }
    }

    fn use_and_unpin(&self, mut p: PGuard<'_, u32>) {
        *p.get_mut() += 1;
        p.unpin(&self.flag);
    }

    fn runtime_call(&self, status: &PStatus<u32>) -> bool {
        self.pin(status).map(|p| self.use_and_unpin(p)).is_some()
    }

    /// Checks that the P is in order, and was used once at first and once per success.
    fn assert_uses(&self, status: &PStatus<u32>, successes: &[bool]) {
        let expected = 1 + successes.iter().filter(|&&success| success).count();
        assert_eq!(*self.pin(status).unwrap().get() as usize, expected);
    }
}

fn acquire(status: &PStatus<u32>) -> Machine {
    let (p, m) = Machine::begin(status);
    m.use_and_unpin(p);
    m
}

fn running() -> (Arc<PStatus<u32>>, Machine) {
    let status = Arc::new(PStatus::new(0, 0));
    let m = acquire(&status);
    (status, m)
}

/// The monitor's part, and that of the M which is handed the P.
fn monitor(victim: &Machine) -> impl FnOnce(&PStatus<u32>) -> Option<Machine> + 'static {
    let victim = victim.clone();
    move |status| victim.retake(status).then(|| acquire(status))
}

#[test]
fn a_p_is_never_retaken_in_the_middle_of_a_runtime_call() {
    loom::model(|| {
        let (status, m) = running();
        let caller = m.clone();
        let calls = move |status: &_| [caller.runtime_call(status), caller.runtime_call(status)];
        let ([first, second], retaken) = race(&status, calls, monitor(&m));
        assert!(first || !second, "an invalid token came back to life");
        assert!(second || retaken.is_some());
        assert_eq!(status.is_valid(m.token), retaken.is_none());
        let successes = [first, second, retaken.is_some()];
        retaken.unwrap_or(m).assert_uses(&status, &successes);
    });
}

#[test]
fn two_takers_and_a_runtime_call_exclude_each_other() {
    crate::model_with_preemptions(3, || {
        let (status, m) = running();
        let takers = [(); 2].map(|()| fork(&status, monitor(&m)));
        let called = m.runtime_call(&status);
        let [first, second] = takers.map(|taker| taker.join().unwrap());
        assert!(first.is_none() || second.is_none());
        let retaken = first.or(second);
        let successes = [called, retaken.is_some()];
        retaken.unwrap_or(m).assert_uses(&status, &successes);
    });
}

#[test]
fn a_p_in_a_system_call_goes_to_its_m_the_monitor_or_a_returning_m() {
    crate::model_with_preemptions(3, || {
        let (status, m) = running();
        let monitor = fork(&status, monitor(&m));
        let returning = fork(&status, |status| {
            status.retake_from_syscall().then(|| acquire(status))
        });
        let entered = (m.pin(&status)).map(|mut p| {
            *p.get_mut() += 1;
            p.enter_syscall(&m.flag);
        });
        let kept = status.exit_syscall(m.token);
        let (retaken, taken) = (monitor.join().unwrap(), returning.join().unwrap());
        assert!(taken.is_none() || !kept && retaken.is_none());
        let successor = retaken.or(taken);
        assert!(kept || successor.is_some());
        let successes = [entered.is_some(), successor.is_some()];
        successor.unwrap_or(m).assert_uses(&status, &successes);
    });
}

#[test]
fn a_late_retake_does_not_touch_the_next_holder() {
    loom::model(|| {
        let (status, m) = running();
        let p = m.pin(&status).unwrap();
        let monitor = fork(&status, monitor(&m));
        let next = if crate::toss() {
            p.release(&m.flag);
            acquire(&status)
        } else {
            let (token, flag) = (p.transfer(&m.flag), Arc::default());
            let resumed = Machine { token, flag };
            assert!(resumed.runtime_call(&status));
            resumed
        };
        assert!(monitor.join().unwrap().is_none());
        next.assert_uses(&status, &[true]);
    });
}
