//! Dumps, deadlock reports, metrics and traces.

#[path = "../common/mod.rs"]
mod common;

#[cfg(target_os = "linux")]
mod blocked;
#[cfg(target_os = "linux")]
mod deadlock;
mod dump;
mod harness;
mod metrics;
mod record;
mod record_files;
mod reports;
mod tasks;
mod timeline;
mod times;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gmp::{Builder, GoroutineBuilder, JoinHandle, Runtime};

fn runtime(procs: usize) -> Runtime {
    Builder::new().procs(procs).build().unwrap()
}

/// A goroutine that computes, and calls nothing, until this is dropped.
struct Hog(Arc<AtomicBool>, JoinHandle<()>);

impl Hog {
    fn on(runtime: &Runtime) -> Self {
        let (stop, started) = (
            Arc::new(AtomicBool::new(false)),
            Arc::new(AtomicBool::new(false)),
        );
        let flags = (stop.clone(), started.clone());
        let spin = move || {
            flags.1.store(true, Relaxed);
            while !flags.0.load(Relaxed) {}
        };
        let hog = GoroutineBuilder::new().name("hog").spawn_on(runtime, spin);
        common::until(|| started.load(Relaxed));
        Self(stop, hog.unwrap())
    }
}

impl Drop for Hog {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
