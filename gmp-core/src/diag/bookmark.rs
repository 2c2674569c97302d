//! What a G notes as it parks, so that a dump can walk its stack.

use std::cell::UnsafeCell;

use super::clock;

/// The registers from which a walk up the stack begins. All zeroes is no frame.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Registers {
    pub(super) pc: usize,
    pub(super) sp: usize,
    pub(super) fp: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Note {
    pub(super) registers: Registers,
    /// By [`clock`].
    pub(super) millis: u64,
}

/// Not `Sync`, and it lends no reference to its contents.
#[derive(Default)]
pub(crate) struct Bookmark(UnsafeCell<Note>);

impl Bookmark {
    /// Notes the time and the caller's frame, which must last through the wait.
    #[inline(always)]
    pub(crate) fn set(&self) {
        let note = self.0.get();
        // SAFETY: nothing else is using the cell, and this writes its first three words.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!(
                "lea {pc}, [rip]",
                "mov [{note}], {pc}",
                "mov [{note} + 8], rsp",
                "mov [{note} + 16], rbp",
                note = in(reg) note,
                pc = out(reg) _,
                options(preserves_flags),
            );
        }
        // SAFETY: as above. Using the link register makes the caller save it first.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!(
                "adr x30, .",
                "mov {sp}, sp",
                "stp x30, {sp}, [{note}]",
                "str x29, [{note}, #16]",
                note = in(reg) note,
                sp = out(reg) _,
                out("x30") _,
                options(preserves_flags),
            );
        }
        // SAFETY: nothing else is using the cell.
        unsafe { (*note).millis = clock::coarse_millis() };
    }

    pub(super) fn get(&self) -> Note {
        // SAFETY: nothing else is using the cell.
        unsafe { *self.0.get() }
    }
}
