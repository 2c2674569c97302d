//! Interception holds for a whole process, and a call that fails to park hangs. So each test runs in a
//! child process, most on one P and without a monitor: there, only parking lets another goroutine run.

#[cfg(intercepts)]
mod announced;
#[cfg(intercepts)]
mod cancellation;
#[cfg(intercepts)]
mod descriptors;
#[cfg(intercepts)]
mod diagnosing;
#[cfg(intercepts)]
mod differential;
#[cfg(intercepts)]
mod foreign;
#[cfg(intercepts)]
mod futexes;
#[cfg(intercepts)]
mod passing_through;
#[cfg(intercepts)]
mod support;
#[cfg(intercepts)]
mod virtual_time;

#[cfg(not(intercepts))]
#[test]
fn enable_says_why_it_cannot_work_and_the_program_runs() {
    let error = gmp_intercept::enable().unwrap_err().to_string();
    assert!(error.ends_with(env!("UNSUPPORTED_REASON")), "{error}");
    let sleep = || std::thread::sleep(std::time::Duration::from_millis(1));
    gmp::run(move || gmp::spawn(sleep).join()).unwrap();
}
