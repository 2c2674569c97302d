//! The tests of private mode that need `unsafe`, or a global allocator of their own.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

mod allocator;
mod allocator_caches;
mod coroutine;
mod process;
#[path = "../private/support.rs"]
mod support;
mod thread_ids;
