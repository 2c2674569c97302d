//! What a user sees when the self-check fails. The other modules run there as well.

use gmp::{BuildError, Builder, Mode};
use seccompiler::SeccompCmpOp;

use crate::support::{change_thread, in_private_mode, in_the_fallback, passes, refuse, runtime};

const REASON: &str = "the kernel does not answer PR_GET_TID_ADDRESS";
const WARNING: &str = "private mode is not available";

#[test]
fn it_warns_once_and_tells_why() {
    let output = in_the_fallback(|| {
        for _ in 0..3 {
            let runtime = runtime();
            assert_eq!(runtime.fallback_reason(), Some(REASON));
            runtime.run(change_thread);
        }
    });
    let output = output.unwrap();
    let warnings: Vec<_> = output.lines().filter(|l| l.contains(WARNING)).collect();
    assert!(
        warnings.len() == 1 && warnings[0].contains(REASON),
        "{output}"
    );
}

#[test]
fn the_warning_goes_to_a_subscriber_if_there_is_one() {
    let output = in_the_fallback(|| {
        tracing_subscriber::fmt().with_ansi(false).init();
        runtime().run(change_thread);
    });
    let output = output.unwrap();
    let warnings: Vec<_> = output.lines().filter(|l| l.contains(WARNING)).collect();
    assert!(
        warnings.len() == 1 && warnings[0].contains("WARN gmp"),
        "{output}"
    );
}

#[test]
fn demanding_private_mode_is_an_error_and_demanding_threads_is_quiet() {
    let output = in_the_fallback(|| {
        let error = Builder::new().mode(Mode::Private).build().unwrap_err();
        assert_eq!(error.to_string(), format!("{WARNING}: {REASON}"));
        assert!(matches!(error, BuildError::Mode { mode, .. } if mode == Mode::Private));
        let threads = Builder::new().mode(Mode::Threads).build().unwrap();
        assert_eq!(threads.fallback_reason(), None);
        threads.run(change_thread);
    });
    assert!(!output.unwrap().contains(WARNING));
}

#[test]
fn private_mode_is_the_default_and_says_nothing() {
    let output = in_private_mode(|| {
        assert_eq!(runtime().fallback_reason(), None);
        let demanded = Builder::new().mode(Mode::Private).build().unwrap();
        demanded.run(change_thread);
    });
    assert!(!output.unwrap().contains("gmp:"));
}

/// A sandbox may allow only the `clone` that `pthread_create` makes.
#[test]
fn it_also_falls_back_if_a_stack_could_not_be_retired() {
    passes("no clone of our own", || {
        let telling_flags = (libc::CLONE_THREAD | libc::CLONE_PARENT_SETTID) as u64;
        refuse(
            libc::SYS_clone,
            SeccompCmpOp::MaskedEq(telling_flags),
            libc::CLONE_THREAD,
        );
        let runtime = Builder::new().build().unwrap();
        assert!(runtime.fallback_reason().unwrap().contains("retires"));
        assert_eq!((runtime.mode(), runtime.run(|| 7)), (Mode::Threads, 7));
    });
}
