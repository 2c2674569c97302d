//! The definitions that take the place of libc's.
//!
//! Each has the name, the signature and the safety contract of libc's function, and `SAFETY` notes
//! call that contract *the caller's promise*. Each turns raw arguments into a closure that calls
//! libc, and hands that to the code that knows how to wait.
//!
//! Stable Rust cannot define a variadic function. On x86-64 and aarch64 Linux, integers and pointers
//! are passed alike whether they are variadic or not. So `syscall`, `fcntl` and `ioctl` are defined
//! with all the arguments that they can have, and pass on those that the caller has left out unread.
//!
//! On a plain thread each should end in a jump to libc. A frame that outlasts the system call costs a
//! mispredicted return, which is more than all the rest. So closures here capture by value: the
//! compiler makes no tail call once the address of a local has been taken.
//!
//! They are `C-unwind` only so that `pthread_cancel` still works on a plain thread. Nothing of ours
//! unwinds out of them.

#![allow(clippy::missing_safety_doc, reason = "the contracts are libc's")]

mod announced;
mod clock;
mod noted;
mod transfers;
mod waits;

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

/// `None` for a negative number, which libc's function will refuse or pass over.
///
/// # Safety
/// The result is used only during the call that was given `fd`.
unsafe fn borrow<'a>(fd: c_int) -> Option<BorrowedFd<'a>> {
    // SAFETY: whoever makes a call on a descriptor keeps it open meanwhile. If it is not open, each
    // of our calls on it fails as theirs would.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}
