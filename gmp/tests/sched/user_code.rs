//! Users' destructors and wakers run where they may wait, and are given the time to.

use std::sync::{Arc, Mutex, mpsc};
use std::task::Wake;
use std::time::Duration;

use gmp::wait::Waker;
use gmp_core::Poller;

use crate::common::fixtures::{HOUR, MILLISECOND, on_drop, until_parked};
use crate::common::{Count, PATIENCE, builder_in, each_mode, until};

#[test]
fn shutdown_lets_the_destructor_of_a_goroutine_local_finish_its_wait() {
    each_mode(|mode| {
        let runtime = builder_in(mode).shutdown_grace(PATIENCE).build().unwrap();
        let ((release, released), finished) = (gmp::chan::bounded::<()>(0), Count::default());
        let flush = finished.lend(move |finished| {
            released.recv().unwrap_err();
            gmp::sleep(MILLISECOND);
            finished.add();
        });
        let returned = runtime.spawn(|| drop(gmp_core::goroutine_local(|| on_drop(flush))));
        // Its channel is closed only by the unwind of this one, so during the shutdown.
        let holder = runtime.spawn(move || {
            let _release = release;
            gmp::sleep(HOUR);
        });
        until_parked(&returned);
        until_parked(&holder);
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(finished.get(), 1);
        returned.join().unwrap();
    });
}

#[test]
fn a_waker_tells_whether_its_goroutine_was_leaked() {
    each_mode(|mode| {
        let runtime = builder_in(mode).build().unwrap();
        let (send, wakers) = mpsc::channel();
        let parked = runtime.spawn(move || {
            send.send(Waker::current()).unwrap();
            gmp::sleep(HOUR);
        });
        let waker = wakers.recv().unwrap();
        until_parked(&parked);
        assert!(!waker.is_leaked());
        assert_eq!(runtime.shutdown_leaking(), Some(1));
        assert!(waker.is_leaked() && !Waker::current().is_leaked());
    });
}

/// Finds one waker ready, at the first poll.
struct OneEvent(Mutex<Option<Waker>>);

impl Poller for OneEvent {
    fn has_waiters(&self) -> bool {
        self.0.lock().unwrap().is_some()
    }
    fn poll(&self, ready: &mut dyn FnMut(Waker)) {
        let mut waker = self.0.lock().unwrap();
        waker.take().map(ready);
    }
    fn wait(&self, _: Option<Duration>, ready: &mut dyn FnMut(Waker)) {
        self.poll(ready);
        std::thread::sleep(MILLISECOND);
    }
    /// This deadlocks if the core calls it from within `ready`.
    fn interrupt(&self) {
        drop(self.0.lock());
    }
}

#[test]
fn a_futures_waker_from_the_poller_is_woken_and_dropped_outside_the_scheduler() {
    type Log = Arc<Mutex<Vec<(&'static str, bool)>>>;
    struct Task(Log);
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().push(("woken", gmp::in_goroutine()));
        }
    }
    impl Drop for Task {
        fn drop(&mut self) {
            self.0
                .lock()
                .unwrap()
                .push(("dropped", gmp::in_goroutine()));
        }
    }

    let log = Log::default();
    let waker = std::task::Waker::from(Arc::new(Task(log.clone())));
    let builder = gmp_core::Builder::new(gmp::policy::Go::new());
    let _runtime = builder
        .poller(OneEvent(Mutex::new(Some(waker.into()))))
        .build()
        .unwrap();
    until(|| log.lock().unwrap().len() == 2);
    assert_eq!(*log.lock().unwrap(), [("woken", true), ("dropped", true)]);
}
