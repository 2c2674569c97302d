//! All that depends on the instruction set. The two modules have the same items, in the same order.

#[cfg(target_arch = "aarch64")]
pub(super) use self::aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(super) use self::x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use std::arch::{asm, naked_asm};
    use std::ffi::c_void;
    use std::io;
    use std::mem::offset_of;

    use super::super::block::{CLONE_FLAGS, ExitReport};

    /// Where compiled code reads the stack protector's canary, and glibc its pointer guard.
    pub(crate) const GUARD_OFFSETS: [usize; 2] = [0x28, 0x30];

    // From the kernel's `asm/prctl.h` and `asm/hwcap2.h`.
    const ARCH_SET_FS: usize = 0x1002;
    const ARCH_SHSTK_STATUS: usize = 0x5005;
    const ARCH_SHSTK_SHSTK: u64 = 1 << 0;
    const HWCAP2_FSGSBASE: u64 = 1 << 1;

    pub(crate) fn has_shadow_stack() -> bool {
        let mut features = 0u64;
        // SAFETY: the kernel writes one word, or refuses if it knows no shadow stacks.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SHSTK_STATUS, &raw mut features) };
        features & ARCH_SHSTK_SHSTK != 0
    }

    #[inline(always)]
    pub(crate) fn thread_pointer() -> usize {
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
    pub(crate) enum Writer {
        Instruction,
        /// Before Linux 5.9, and under valgrind.
        SystemCall,
    }

    impl Writer {
        pub(crate) fn detect() -> Self {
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
        pub(crate) unsafe fn write(self, to: usize) {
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
    pub(crate) extern "C" fn save_and_exit(report: *mut c_void) -> *mut c_void {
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
    pub(crate) extern "C" fn report_exit_word_and_exit(report: *mut c_void) -> *mut c_void {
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

    /// Starts a kernel thread on the block at `pointer` that returns from [`save_and_exit`]. When it
    /// has ended, the kernel clears `exit_word`.
    ///
    /// # Safety
    ///
    /// `save_and_exit` saved that frame on that block, and nothing else uses the block or its stack.
    pub(crate) unsafe fn resume(
        pointer: usize,
        saved_frame: usize,
        exit_word: usize,
    ) -> io::Result<()> {
        let result: i64;
        // SAFETY: to this thread it is a plain system call. The new one starts on the saved frame,
        // undoes the pushes of `save_and_exit` and returns null to glibc; it never comes back to Rust
        // here.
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
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use std::arch::{asm, naked_asm};
    use std::ffi::c_void;
    use std::io;
    use std::mem::offset_of;

    use super::super::block::{CLONE_FLAGS, ExitReport};

    /// The stack protector's canary and glibc's pointer guard are globals here.
    pub(crate) const GUARD_OFFSETS: [usize; 0] = [];

    // From the kernel's `linux/prctl.h`.
    const PR_GET_SHADOW_STACK_STATUS: usize = 74;
    const PR_SHADOW_STACK_ENABLE: u64 = 1 << 0;

    pub(crate) fn has_shadow_stack() -> bool {
        let (mut status, unused) = (0u64, 0usize);
        let (option, answer) = (PR_GET_SHADOW_STACK_STATUS, &raw mut status);
        // SAFETY: the kernel writes one word, or refuses if it knows no shadow stacks.
        unsafe { libc::syscall(libc::SYS_prctl, option, answer, unused, unused, unused) };
        status & PR_SHADOW_STACK_ENABLE != 0
    }

    #[inline(always)]
    pub(crate) fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: it reads a register. The read is not `pure`, so it is never merged with one from
        // before an install.
        unsafe {
            asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags, readonly))
        };
        pointer
    }

    /// How the thread pointer is written: user code may always do that itself.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Writer;

    impl Writer {
        pub(crate) fn detect() -> Self {
            Self
        }

        /// # Safety
        ///
        /// As for `PrivateTls::install`.
        #[inline(always)]
        pub(crate) unsafe fn write(self, to: usize) {
            // SAFETY: the caller's promise. Without `nomem`, this is a compiler barrier.
            unsafe { asm!("msr tpidr_el0, {}", in(reg) to, options(nostack, preserves_flags)) };
        }
    }

    /// A start routine that ends its kernel thread and leaves glibc's thread unfinished. It returns, on
    /// another kernel thread, when [`resume`] is called.
    ///
    /// Its argument is a [`ExitReport`] that lives until the kernel clears `running`. (It is not marked
    /// unsafe only because `pthread_create` takes a safe function.)
    #[unsafe(naked)]
    pub(crate) extern "C" fn save_and_exit(report: *mut c_void) -> *mut c_void {
        naked_asm!(
            "bti c",
            "stp x29, x30, [sp, #-160]!",
            "stp x19, x20, [sp, #16]",
            "stp x21, x22, [sp, #32]",
            "stp x23, x24, [sp, #48]",
            "stp x25, x26, [sp, #64]",
            "stp x27, x28, [sp, #80]",
            "stp d8, d9, [sp, #96]",
            "stp d10, d11, [sp, #112]",
            "stp d12, d13, [sp, #128]",
            "stp d14, d15, [sp, #144]",
            "mov x1, sp",
            "str x1, [x0, #{saved_frame}]",
            "mrs x1, tpidr_el0",
            "str x1, [x0, #{pointer}]",
            // The reports come before the kernel's store to `running`, whatever that is ordered by.
            "dmb ish",
            // At exit, have the kernel clear our word and not glibc's.
            "add x0, x0, #{running}",
            "mov x8, #{set_tid_address}",
            "svc #0",
            "mov x0, #0",
            "mov x8, #{exit}",
            "svc #0",
            "udf #0",
            saved_frame = const offset_of!(ExitReport, saved_frame),
            pointer = const offset_of!(ExitReport, pointer),
            running = const offset_of!(ExitReport, running),
            set_tid_address = const libc::SYS_set_tid_address,
            exit = const libc::SYS_exit,
        )
    }

    /// [`save_and_exit`], but first asks the kernel which word glibc wants cleared at exit.
    #[unsafe(naked)]
    pub(crate) extern "C" fn report_exit_word_and_exit(report: *mut c_void) -> *mut c_void {
        naked_asm!(
            "bti c",
            "mov x9, x0",
            "mov x0, #{get_tid_address}",
            "add x1, x9, #{exit_word}",
            "mov x8, #{prctl}",
            "svc #0",
            "mov x0, x9",
            "b {save_and_exit}",
            exit_word = const offset_of!(ExitReport, exit_word),
            get_tid_address = const libc::PR_GET_TID_ADDRESS,
            prctl = const libc::SYS_prctl,
            save_and_exit = sym save_and_exit,
        )
    }

    /// Starts a kernel thread on the block at `pointer` that returns from [`save_and_exit`]. When it
    /// has ended, the kernel clears `exit_word`.
    ///
    /// # Safety
    ///
    /// `save_and_exit` saved that frame on that block, and nothing else uses the block or its stack.
    pub(crate) unsafe fn resume(
        pointer: usize,
        saved_frame: usize,
        exit_word: usize,
    ) -> io::Result<()> {
        let result: i64;
        // SAFETY: to this thread it is a plain system call. The new one starts on the saved frame,
        // undoes the stores of `save_and_exit` and returns null to glibc; it never comes back to Rust
        // here.
        unsafe {
            asm!(
                "svc #0",
                "cbnz x0, 2f",
                "ldp d14, d15, [sp, #144]",
                "ldp d12, d13, [sp, #128]",
                "ldp d10, d11, [sp, #112]",
                "ldp d8, d9, [sp, #96]",
                "ldp x27, x28, [sp, #80]",
                "ldp x25, x26, [sp, #64]",
                "ldp x23, x24, [sp, #48]",
                "ldp x21, x22, [sp, #32]",
                "ldp x19, x20, [sp, #16]",
                "ldp x29, x30, [sp], #160",
                "ret",
                "2:",
                in("x8") libc::SYS_clone,
                inlateout("x0") i64::from(CLONE_FLAGS) => result,
                in("x1") saved_frame,
                in("x2") 0usize,
                in("x3") pointer,
                in("x4") exit_word,
                options(nostack),
            );
        }
        if result < 0 {
            Err(io::Error::from_raw_os_error(-result as i32))
        } else {
            Ok(())
        }
    }
}
