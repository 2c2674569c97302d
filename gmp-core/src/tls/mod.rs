//! Private thread-locals: to Rust and to libc, a G is a thread.
//!
//! A *block* is glibc's thread control block with the thread-locals beside it. All code finds its
//! block through one register, the *thread pointer*. Give each G a block, switch that register with
//! the stack, and whatever a G borrows from a thread-local stays its own on any kernel thread.
//!
//! glibc does not support this use. We call none of its private symbols and hard-code no field of
//! its thread descriptor: a self-check finds the fields and tries a block before one is trusted.
//!
//! # The life of a block
//!
//! ```text
//! region.end   -> | control block         | <- the thread pointer is its lowest address
//!                 | static thread-locals  |
//!                 | glibc's start frame   |
//!                 | saved registers       |
//! stack_top    -> | the G's stack ...     |
//! region.start -> |                       |
//! ```
//!
//! On aarch64 the first two change places, and the thread pointer is between them.
//!
//! 1. **Make.** `pthread_create` builds the block in the region. The new thread saves its registers
//!    and ends its kernel thread behind glibc's back. To glibc this *exited thread* is only slow to
//!    run.
//! 2. **Install.** Any kernel thread points its register at the block and runs as that thread.
//! 3. **Retire.** A new kernel thread picks up the saved registers and returns into glibc, which
//!    runs the destructors as for any thread. `pthread_join` frees the rest.
//!
//! # Why this is sound
//!
//! Callers promise that a block is installed on one kernel thread at a time, that each hand-over
//! synchronizes, and that no function touches thread-locals on both sides of an install. A block
//! then sees one sequential history, just as a thread does that the kernel moves between CPUs. What
//! remains is each way in which a block is tied to something outside itself:
//!
//! | tie | why it holds |
//! |---|---|
//! | glibc's list of threads | The block stays on it until it is joined, so `dlopen` sets up a new library's thread-locals in it as in any thread. |
//! | the first kernel thread | It has every signal blocked, so no handler leaves state in the block. The kernel clears a word of ours after its last access to that thread's memory, and only then is the block handed out. |
//! | the exit word, on which `pthread_join` waits | The first kernel thread disowns it and the retiring one adopts it, so it is cleared once, after the destructors. |
//! | the thread id, by which glibc's locks know their owner | The kernel will reuse the real one, so the block gets one that no thread and no other block has, in any process (see `glibc/tid.rs`). It keeps it through its destructors, which may release such locks. |
//! | the rseq area, where the kernel posts the current CPU | No kernel thread updates it, so it is marked unregistered and `sched_getcpu` asks the kernel. Threads created from a block inherit that mark, and are otherwise ordinary. |
//! | the stack protector's canary and the pointer guard | glibc copies them into every block, or keeps them in globals, so a frame or `jmp_buf` may outlive an install. |
//! | malloc's cache and arena | They hang off thread-locals, not off the kernel thread, and retiring releases them. |
//! | signal handlers | An install is one register write, so a handler sees one whole block or the other. |
//! | shadow stacks | The retiring thread returns from a call that it never made, which they forbid. The self-check refuses them. |
//! | `fork` | The child's one thread goes on with the installed block, and glibc forgets all others. The pool leaks those, so a new runtime there makes its own. |
//!
//! Calls that give the thread id to the kernel find no such thread, and fail or hang: affinity and
//! signals by `pthread_t`, robust and priority-inheritance mutexes, `setuid` and its kin. Nor may
//! code on a block call `pthread_exit` or be cancelled. Rust reaches these only through `unsafe`
//! or a binding to libc.

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu",
    target_pointer_width = "64",
    not(target_feature = "crt-static")
))]
#[path = "glibc/mod.rs"]
mod platform;

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu",
    target_pointer_width = "64",
    not(target_feature = "crt-static")
)))]
#[path = "unsupported.rs"]
mod platform;

pub(crate) use platform::{PrivateTls, TcacheDrain, TlsBlock};

/// The address of a block, be it a real thread's or a private one.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(transparent)]
pub(crate) struct ThreadPointer(usize);
