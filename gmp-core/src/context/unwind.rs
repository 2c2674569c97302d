//! Walks the stack of a parked G from outside, for a dump or to shrink it: Go's `traceback`.
//!
//! The system's unwinder walks only its caller's stack, and decodes each frame's
//! tables anew. Many Gs wait in few places, so this one decodes a place once.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::panic::Location;
use std::time::Duration;

use super::shrink::ShrinkHistory;
use super::stack::{GStack, Registers};
use crate::tls::TcacheDrain;
use crate::util::clock;

/// The stack of a G that is parked, and stays so while this exists.
pub(crate) struct ParkedStack<'a>(&'a GStack);

impl<'a> ParkedStack<'a> {
    /// # Safety
    /// The stack's G is in a park that recorded its `ParkSite`, and cannot run during `'a`.
    pub(crate) unsafe fn new(stack: &'a GStack) -> Self {
        Self(stack)
    }

    /// The reason that the G gave for parking, and the call that parked.
    pub(crate) fn wait(&self) -> Option<(&'static str, &'static Location<'static>)> {
        self.0.state().wait.get()
    }

    /// Whether the G waits inside a libc call that was [intercepted](crate::intercept).
    pub(crate) fn is_intercepted(&self) -> bool {
        self.0.context().is_in_intercepted_call()
    }

    /// How long the G has been parked.
    pub(crate) fn waited(&self) -> Duration {
        clock::since(self.parked_at())
    }

    /// By [`clock`].
    pub(super) fn parked_at(&self) -> u64 {
        self.0.context().park_site.get().millis
    }

    pub(super) fn goroutine_id(&self) -> u64 {
        self.0.state().goroutine().id()
    }

    pub(super) fn shrink_history(&self) -> &Cell<ShrinkHistory> {
        self.0.shrink_history()
    }

    /// [Shrinks](super::shrink) it.
    pub(super) fn shrink(&self, unwinder: &mut Unwinder, tcaches: &mut TcacheDrain) {
        // SAFETY: the frame that parked is the innermost, and the G cannot run. Its M left its
        // thread-locals before it made the G wait.
        unsafe { self.0.shrink(unwinder.innermost(self), tcaches) };
    }
}

/// Frames beyond these, the outer ones, are left out.
const MOST_FRAMES: usize = 128;
const WORD: usize = size_of::<usize>();
/// aarch64 may sign a return address in the bits above these.
const ADDRESS_BITS: usize = usize::MAX >> 16;

/// How to get from a frame to its caller's. Offsets count from the caller's
/// stack pointer, which DWARF calls the canonical frame address.
#[derive(Clone, Copy)]
struct Rule {
    is_from_fp: bool,
    frame_size: isize,
    return_address: isize,
    saved_fp: Option<isize>,
}

#[derive(Default)]
pub(crate) struct Unwinder {
    rules: HashMap<usize, Option<Rule>>,
}

impl Unwinder {
    /// An address inside the instruction that each frame is at, innermost first.
    pub(crate) fn walk(&mut self, parked: &ParkedStack<'_>) -> Vec<usize> {
        let (mut frame, stack) = (
            parked.0.context().park_site.get().registers,
            parked.0.frames(),
        );
        let mut addresses = Vec::new();
        while frame.pc != 0 && addresses.len() < MOST_FRAMES {
            addresses.push(frame.pc);
            // SAFETY: the G is parked, in the frame that recorded these registers.
            frame = unsafe { self.caller(frame, &stack) }.unwrap_or_default();
        }
        addresses
    }

    /// The stack pointer of the frame that parked, if it is certain that no frame lies below it.
    ///
    /// A G may park in a coroutine of the user's, whose stack is an array in one of the G's frames. The
    /// frames that resumed it are then lower. A walk from there does not come to the outermost frame.
    fn innermost(&mut self, parked: &ParkedStack<'_>) -> Option<usize> {
        let (first, stack) = (
            parked.0.context().park_site.get().registers,
            parked.0.frames(),
        );
        let mut frame = Some(first).filter(|first| stack.contains(&first.sp))?;
        while frame.sp < parked.0.outermost() {
            // SAFETY: the G is parked, in the frame that recorded the first registers.
            frame = unsafe { self.caller(frame, &stack) }.filter(|caller| caller.sp > frame.sp)?;
        }
        Some(first.sp)
    }

    /// `None` at the root, and for a frame that the user has put on another stack.
    ///
    /// # Safety
    /// `stack` is mapped, and `frame` is a live frame of a G that cannot run meanwhile.
    unsafe fn caller(&mut self, frame: Registers, stack: &Range<usize>) -> Option<Registers> {
        let live = stack.contains(&frame.sp).then_some(frame.sp..stack.end)?;
        // SAFETY: code stays loaded while it has a live frame.
        let find = || unsafe { rule_at(frame.pc) };
        let rule = (*self.rules.entry(frame.pc).or_insert_with(find))?;
        let base = if rule.is_from_fp { frame.fp } else { frame.sp };
        let sp = base.checked_add_signed(rule.frame_size)?;
        let saved = |offset| {
            let address = sp.checked_add_signed(offset)?;
            let word = std::ptr::with_exposed_provenance::<usize>(address);
            // SAFETY: it is mapped and aligned, and the tables say that a register was saved there.
            (live.contains(&address) && address % WORD == 0).then(|| unsafe { word.read() })
        };
        Some(Registers {
            pc: (saved(rule.return_address)? & ADDRESS_BITS).checked_sub(1)?,
            fp: rule.saved_fp.map_or(Some(frame.fp), saved)?,
            sp,
        })
    }
}

/// Without unwind tables there is a rule only on Apple's systems, whose ABIs require frame pointers.
///
/// # Safety
/// None is needed here.
#[cfg(not(all(target_os = "linux", feature = "backtrace")))]
unsafe fn rule_at(_pc: usize) -> Option<Rule> {
    cfg!(target_vendor = "apple").then_some(Rule {
        is_from_fp: true,
        frame_size: 2 * WORD as isize,
        return_address: -(WORD as isize),
        saved_fp: Some(-2 * WORD as isize),
    })
}

/// From `.eh_frame`. `None` for a rule that is an expression, as that of a stack's outermost frame is.
///
/// # Safety
/// The code at `pc` stays loaded.
#[cfg(all(target_os = "linux", feature = "backtrace"))]
unsafe fn rule_at(pc: usize) -> Option<Rule> {
    use gimli::{CfaRule, EhFrame, RegisterRule, UnwindSection};

    let (sp, fp) = if cfg!(target_arch = "aarch64") {
        (gimli::AArch64::SP, gimli::AArch64::X29)
    } else {
        (gimli::X86_64::RSP, gimli::X86_64::RBP)
    };
    // SAFETY: the caller's promise.
    let (bytes, offset) = unsafe { table_for(pc) }?;
    let mut section = EhFrame::new(bytes, gimli::NativeEndian);
    if cfg!(target_arch = "aarch64") {
        section.set_vendor(gimli::Vendor::AArch64);
    }
    let bases = gimli::BaseAddresses::default().set_eh_frame(bytes.as_ptr().addr() as u64);
    let entry = section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset);
    let (entry, mut context) = (entry.ok()?, gimli::UnwindContext::new());
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, pc as u64);
    let row = row.ok()?;
    let saved = |wanted| {
        row.registers().find_map(|saved| match *saved {
            (register, RegisterRule::Offset(offset)) if register == wanted => Some(offset as isize),
            _ => None,
        })
    };
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } if [sp, fp].contains(&register) => {
            Some(Rule {
                is_from_fp: register == fp,
                frame_size: offset as isize,
                return_address: saved(entry.cie().return_address_register())?,
                saved_fp: saved(fp),
            })
        }
        _ => None,
    }
}

/// The part of `.eh_frame` from the common entry for `pc` to the end of its
/// function's entry, and where in that part the latter begins.
///
/// # Safety
/// The code at `pc` stays loaded while the result is in use.
#[cfg(all(target_os = "linux", feature = "backtrace"))]
unsafe fn table_for<'a>(pc: usize) -> Option<(&'a [u8], usize)> {
    unsafe extern "C" {
        /// Of the unwinder that std links.
        fn _Unwind_Find_FDE(pc: usize, bases: &mut [usize; 3]) -> *const u8;
    }

    // SAFETY: it takes any address, and writes three pointers.
    let entry = unsafe { _Unwind_Find_FDE(pc, &mut [0; 3]) };
    if entry.is_null() {
        return None;
    }
    // SAFETY: an entry begins with the length of its rest, and then the distance
    // from that second field back to its common entry, in the same read-only section.
    unsafe {
        let [length, distance] = entry.cast::<[u32; 2]>().read_unaligned();
        let offset = (distance as usize).checked_sub(4)?;
        // The greatest length announces the 64-bit format, which linkers do not write here.
        let size = offset + length.checked_add(4)? as usize;
        Some((std::slice::from_raw_parts(entry.sub(offset), size), offset))
    }
}
