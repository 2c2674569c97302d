//! All that depends on the instruction set, for x86-64. `aarch64.rs` is its twin.

use std::arch::{asm, naked_asm};
use std::ffi::c_void;
use std::io;
use std::mem::offset_of;

use super::block::{CLONE_FLAGS, ExitReport};

/// Where compiled code reads the stack protector's canary, and glibc its pointer guard.
pub(super) const GUARD_OFFSETS: [usize; 2] = [0x28, 0x30];

// From the kernel's `asm/prctl.h` and `asm/hwcap2.h`.
const ARCH_SET_FS: usize = 0x1002;
const ARCH_SHSTK_STATUS: usize = 0x5005;
const ARCH_SHSTK_SHSTK: u64 = 1 << 0;
const HWCAP2_FSGSBASE: u64 = 1 << 1;

pub(super) fn has_shadow_stack() -> bool {
    let mut features = 0u64;
    // SAFETY: the kernel writes one word, or refuses if it knows no shadow stacks.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SHSTK_STATUS, &raw mut features) };
    features & ARCH_SHSTK_SHSTK != 0
}

#[inline(always)]
pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI puts a block's own address in its first word. The read is not `pure`, so it
    // is never merged with one from before an install.
    unsafe {
        asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(nostack, preserves_flags, readonly));
    }
    pointer
}

/// How the thread pointer is written.
#[derive(Clone, Copy, Debug)]
pub(super) enum Writer {
    Instruction,
    /// Before Linux 5.9, and under valgrind.
    SystemCall,
}

impl Writer {
    pub(super) fn detect() -> Self {
        // SAFETY: `getauxval` has no preconditions.
        match unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE {
            0 => Self::SystemCall,
            _ => Self::Instruction,
        }
    }

    /// # Safety
    ///
    /// As for `PrivateTls::install`.
    #[inline(always)]
    pub(super) unsafe fn write(self, to: usize) {
        // SAFETY: the caller's promise. Without `nomem`, the instruction is a compiler barrier.
        unsafe {
            match self {
                Self::Instruction => {
                    asm!("wrfsbase {}", in(reg) to, options(nostack, preserves_flags))
                }
                Self::SystemCall => ask_kernel_for_thread_pointer(to),
            }
        }
    }
}

/// # Safety
///
/// As for `PrivateTls::install`.
#[cold]
#[inline(never)]
unsafe fn ask_kernel_for_thread_pointer(to: usize) {
    let result: i64;
    // SAFETY: the caller's promise. The call is raw because libc's wrapper touches `errno`.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") libc::SYS_arch_prctl => result,
            in("rdi") ARCH_SET_FS,
            in("rsi") to,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    if result != 0 {
        // Carrying on with another thread's thread-locals would be unsound.
        std::process::abort();
    }
}

/// A start routine that ends its kernel thread and leaves glibc's thread unfinished. It returns, on
/// another kernel thread, when [`resume`] is called.
///
/// Its argument is a [`ExitReport`] that lives until the kernel clears `running`. (It is not marked
/// unsafe only because `pthread_create` takes a safe function.)
#[unsafe(naked)]
pub(super) extern "C" fn save_and_exit(report: *mut c_void) -> *mut c_void {
    naked_asm!(
        "push rbp",
        "push rbx",
        "push r12",
        "push r13",
        "push r14",
        "push r15",
        "mov rbx, rdi",
        "mov [rbx + {saved_frame}], rsp",
        "mov rax, qword ptr fs:[0]",
        "mov [rbx + {pointer}], rax",
        // At exit, have the kernel clear our word and not glibc's.
        "mov eax, {set_tid_address}",
        "lea rdi, [rbx + {running}]",
        "syscall",
        "mov eax, {exit}",
        "xor edi, edi",
        "syscall",
        "ud2",
        saved_frame = const offset_of!(ExitReport, saved_frame),
        pointer = const offset_of!(ExitReport, pointer),
        running = const offset_of!(ExitReport, running),
        set_tid_address = const libc::SYS_set_tid_address,
        exit = const libc::SYS_exit,
    )
}

/// [`save_and_exit`], but first asks the kernel which word glibc wants cleared at exit.
#[unsafe(naked)]
pub(super) extern "C" fn report_exit_word_and_exit(report: *mut c_void) -> *mut c_void {
    naked_asm!(
        "push rdi",
        "lea rsi, [rdi + {exit_word}]",
        "mov edi, {get_tid_address}",
        "mov eax, {prctl}",
        "syscall",
        "pop rdi",
        "jmp {save_and_exit}",
        exit_word = const offset_of!(ExitReport, exit_word),
        get_tid_address = const libc::PR_GET_TID_ADDRESS,
        prctl = const libc::SYS_prctl,
        save_and_exit = sym save_and_exit,
    )
}

/// Starts a kernel thread on the block at `pointer` that returns from [`save_and_exit`]. When it has
/// ended, the kernel clears `exit_word`.
///
/// # Safety
///
/// `save_and_exit` saved that frame on that block, and nothing else uses the block or its stack.
pub(super) unsafe fn resume(
    pointer: usize,
    saved_frame: usize,
    exit_word: usize,
) -> io::Result<()> {
    let result: i64;
    // SAFETY: to this thread it is a plain system call. The new one starts on the saved frame,
    // undoes the pushes of `save_and_exit` and returns null to glibc; it never comes back to Rust here.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "pop r15",
            "pop r14",
            "pop r13",
            "pop r12",
            "pop rbx",
            "pop rbp",
            "ret",
            "2:",
            inlateout("rax") libc::SYS_clone => result,
            in("rdi") CLONE_FLAGS as usize,
            in("rsi") saved_frame,
            in("rdx") 0usize,
            in("r10") exit_word,
            in("r8") pointer,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    if result < 0 {
        Err(io::Error::from_raw_os_error(-result as i32))
    } else {
        Ok(())
    }
}
