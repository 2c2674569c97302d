//! Linux's system calls that nix does not wrap. Elsewhere each answers false.

/// Lets this process use [`membarrier`]. Returns whether the kernel agrees.
pub(super) fn register_membarrier() -> bool {
    #[cfg(target_os = "linux")]
    return call_membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    #[cfg(not(target_os = "linux"))]
    false
}

/// Runs a fence on every thread of the process. Returns whether it did.
pub(super) fn membarrier() -> bool {
    #[cfg(target_os = "linux")]
    return call_membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    #[cfg(not(target_os = "linux"))]
    false
}

#[cfg(target_os = "linux")]
fn call_membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Whether a seccomp filter may be in force on this kernel thread. Nothing tells what it forbids.
#[cfg(target_os = "linux")]
pub(crate) fn has_seccomp_filter() -> bool {
    // SAFETY: the call takes no pointer.
    let mode = unsafe { libc::prctl(libc::PR_GET_SECCOMP) };
    // A kernel without seccomp refuses the question, but so may a filter.
    mode != 0
}
