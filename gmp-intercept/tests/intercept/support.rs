use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use gmp::{JoinHandle, Runtime, State};
use gmp_test_support::ChildTest;

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `body` in a child process with interception enabled, and returns what that wrote.
pub(crate) fn enabled(body: impl FnOnce()) -> Option<String> {
    ChildTest::new("enabled", TIMEOUT).passes(|| {
        gmp_intercept::enable().unwrap();
        body();
    })
}

/// A runtime in which a call that blocks its thread stops all goroutines.
pub(crate) fn one_p() -> Runtime {
    gmp::Builder::new().procs(1).no_monitor().build().unwrap()
}

pub(crate) fn on_one_p(body: impl FnOnce() + Send + 'static) {
    enabled(|| one_p().run(body));
}

/// Spawns `work`, and returns once that is parked.
pub(crate) fn spawn_parked<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let handle = gmp::spawn(work);
    until_parked(&handle);
    handle
}

pub(crate) fn until_parked<T>(handle: &JoinHandle<T>) {
    while handle.state() != State::Waiting {
        assert!(!handle.is_finished(), "it ended without waiting");
        gmp::yield_now();
    }
}

pub(crate) fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (client, listener.accept().unwrap().0)
}

pub(crate) fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

pub(crate) fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}
