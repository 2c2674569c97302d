//! What the tests of gmp's crates share. It names none of those crates, so each of them can use it.
#![deny(unsafe_code)]

mod child;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub mod glibc;

pub use child::{ChildTest, current_case};

/// The system calls of systemd's set `@resources` that change scheduling or where memory lies.
#[cfg(target_os = "linux")]
pub const RESOURCE_CALLS: [libc::c_long; 10] = [
    libc::SYS_ioprio_set,
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_set_mempolicy,
    libc::SYS_setpriority,
];
