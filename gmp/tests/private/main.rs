//! Private mode, as safe code meets it: to Rust and to libc, a goroutine is a thread.
//!
//! Most tests run twice, each time in a process of its own: in private mode, where
//! their goroutines must change kernel thread, and after the self-check has failed,
//! where they must not. What needs `unsafe` is in `private_foreign`.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#![forbid(unsafe_code)]

mod fallback;
mod held;
mod kernel_thread;
mod pool;
mod shrink;
mod spans;
mod standard_library;
mod support;
