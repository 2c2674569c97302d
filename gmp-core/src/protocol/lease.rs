//! The state of a P, which decides who may touch its private half.
//!
//! ```text
//!          acquire             enter_syscall
//! Idle --------------> Held <-----------------> Syscall
//!  ^ ^ <-------------  | ^ |   exit_syscall        |
//!  | |     release     v | '--- retire --> Dead    |
//!  | '------------- Retaking                       |
//!  '----------------------- retake ----------------'
//! ```
//!
//! The private half belongs to the one [`Held`], which exists only while its
//! M's [`Grip`] is closed. An M that runs a G opens its grip, and must reclaim
//! the P for every runtime call. So the monitor can retake a P at any moment
//! outside such a call, with no help from the G. Each change of holder changes
//! the serial number, which voids the old holder's [`Permit`].
//!
//! Reclaiming is frequent and retaking is rare, so the taker pays for both:
//!
//! ```text
//! reclaim                      retake
//!   close the grip               Held to Retaking
//!   light fence                  heavy fence
//!   still Held? go on            grip open? Retaking to Idle
//! ```
//!
//! At least one side sees the other's first line. A holder that sees `Retaking`
//! tries to turn it back, and that compare-and-swap or the taker's decides.
//! Nobody waits on this word: whoever makes a P idle passes it on through `idle`.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicU64, UnsafeCell, heavy_fence, jitter, light_fence, overwrite};

const IDLE: u64 = 0;
const HELD: u64 = 1;
const SYSCALL: u64 = 2;
const RETAKING: u64 = 3;
const DEAD: u64 = 4;
const STATE: u64 = 0b111;
const ONE_SERIAL: u64 = 1 << 3;
/// The top of the word is the number of its P, so no two Ps have equal words.
const PROCESSOR_SHIFT: u32 = 51;
const SERIAL: u64 = (1 << PROCESSOR_SHIFT) - ONE_SERIAL;

/// Names one M's tenure of one P: the lease's word while it is `Held`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Permit(pub(crate) u64);

impl Permit {
    /// No lease honours this.
    pub(crate) const NONE: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn processor(self) -> usize {
        (self.0 >> PROCESSOR_SHIFT) as usize
    }

    #[inline]
    fn with(self, state: u64) -> u64 {
        self.0 & !STATE | state
    }
}

fn next_tenure(word: u64, state: u64) -> u64 {
    word & !(SERIAL | STATE) | (word + ONE_SERIAL) & SERIAL | state
}

/// Closed while an M is inside the runtime with its P. It is the M's and not the
/// P's, because an M that has lost its P closes it before it finds that out.
#[derive(Default)]
pub(crate) struct Grip(AtomicBool);

pub(crate) struct Lease<T> {
    word: AtomicU64,
    /// One taker at a time, or one could complete the `Retaking` of another.
    has_taker: AtomicBool,
    private: UnsafeCell<T>,
}

// SAFETY: the word lets one thread at a time reach `private`, as a mutex does.
unsafe impl<T: Send> Sync for Lease<T> {}

impl<T> Lease<T> {
    pub(crate) fn new(processor: usize, private: T) -> Self {
        Self {
            word: AtomicU64::new((processor as u64) << PROCESSOR_SHIFT | IDLE),
            has_taker: AtomicBool::new(false),
            private: UnsafeCell::new(private),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.word.load(Relaxed) & STATE, IDLE | DEAD)
    }

    pub(crate) fn is_in_syscall(&self) -> bool {
        self.word.load(Relaxed) & STATE == SYSCALL
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.word.load(Relaxed) & STATE == DEAD
    }

    /// Whether the tenure that `permit` names still lasts.
    pub(crate) fn honours(&self, permit: Permit) -> bool {
        self.word.load(Relaxed) & !STATE == permit.with(0)
    }

    /// `Idle` or `Dead` to `Held`, for the M that was handed this P.
    pub(crate) fn acquire(&self, grip: &Grip) -> (Held<'_, T>, Permit) {
        grip.0.store(true, Relaxed);
        let acquire = |word| matches!(word & STATE, IDLE | DEAD).then(|| Permit(word).with(HELD));
        // Acquires the last holder's writes, and releases the grip to a taker.
        let before = self.word.fetch_update(AcqRel, Relaxed, acquire);
        let permit = Permit(Permit(before.expect("a P was handed to two Ms")).with(HELD));
        (Held(self, PhantomData), permit)
    }

    /// Takes the P back from a G, unless it was retaken.
    ///
    /// # Safety
    /// `permit` was given to the M of `grip`, which has no `Held` now.
    #[inline]
    pub(crate) unsafe fn reclaim(&self, permit: Permit, grip: &Grip) -> Option<Held<'_, T>> {
        grip.0.store(true, Relaxed);
        jitter();
        light_fence(); // Pairs with `retake`.
        // The Acquire pairs with `Held::transfer`.
        let kept = self.word.load(Acquire) == permit.0 || self.resist(permit, grip);
        kept.then_some(Held(self, PhantomData))
    }

    #[cold]
    fn resist(&self, permit: Permit, grip: &Grip) -> bool {
        let kept = self.shift(permit, [HELD, RETAKING], HELD);
        grip.0.store(kept, Release);
        kept
    }

    /// `Syscall` to `Held`, unless the P was retaken. The grip stays open.
    #[inline]
    pub(crate) fn exit_syscall(&self, permit: Permit) -> bool {
        self.shift(permit, [SYSCALL; 2], HELD)
    }

    /// `Held` or `Syscall` to `Idle`. The caller must pass the P on.
    ///
    /// # Safety
    /// `permit` was given to the M of `grip`.
    pub(crate) unsafe fn retake(&self, permit: Permit, grip: &Grip) -> bool {
        let end = |state| self.end_tenure(|word| word == permit.with(state));
        if end(SYSCALL) {
            return true;
        }
        if grip.0.load(Relaxed) || self.has_taker.swap(true, Acquire) {
            return false;
        }
        jitter();
        // The Acquire pairs with `Held::lend`.
        let retaken = self.shift(permit, [HELD; 2], RETAKING)
            && heavy_fence()
            && !grip.0.load(Acquire)
            && end(RETAKING);
        self.shift(permit, [RETAKING; 2], HELD);
        self.has_taker.store(false, Release);
        retaken
    }

    /// `Syscall` to `Idle`, whoever holds the P. The caller must pass it on.
    pub(crate) fn retake_from_syscall(&self) -> bool {
        self.end_tenure(|word| word & STATE == SYSCALL)
    }

    fn end_tenure(&self, wanted: impl Fn(u64) -> bool) -> bool {
        jitter();
        let end = |word| wanted(word).then(|| next_tenure(word, IDLE));
        self.word.fetch_update(AcqRel, Relaxed, end).is_ok()
    }

    #[inline]
    fn shift(&self, permit: Permit, from: [u64; 2], to: u64) -> bool {
        let wanted = |word| word == permit.with(from[0]) || word == permit.with(from[1]);
        let shift = |word| wanted(word).then(|| permit.with(to));
        self.word.fetch_update(AcqRel, Relaxed, shift).is_ok()
    }
}

/// A P that cannot be retaken.
#[must_use = "a P that is neither lent nor released is lost"]
pub(crate) struct Held<'a, T>(&'a Lease<T>, PhantomData<&'a mut T>);

impl<T> Held<'_, T> {
    #[inline]
    pub(crate) fn get(&self) -> &T {
        // SAFETY: the tenure lasts, and the grip is closed, until this is consumed.
        self.0.private.with_mut(|p| unsafe { &*p })
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        // SAFETY: as in `get`, and there is one `Held` at a time.
        self.0.private.with_mut(|p| unsafe { &mut *p })
    }

    /// Opens the holder's grip, so that the P may be retaken.
    #[inline]
    pub(crate) fn lend(self, grip: &Grip) {
        grip.0.store(false, Release);
    }

    /// To `Syscall`, from which anybody may take it.
    #[inline]
    pub(crate) fn enter_syscall(self, grip: &Grip) {
        let word = &self.0.word;
        // A plain store will do: the grip opens only after it, so a taker whose `Retaking` this
        // overwrites finds the grip closed or the word changed. The Release pairs with `end_tenure`.
        overwrite(word, Permit(word.load(Relaxed)).with(SYSCALL), Release);
        jitter();
        self.lend(grip);
    }

    /// To `Idle`. The caller must pass the P on.
    pub(crate) fn release(self, grip: &Grip) {
        self.end(IDLE, grip);
    }

    /// To `Dead`.
    pub(crate) fn retire(self, grip: &Grip) {
        self.end(DEAD, grip);
    }

    /// Begins the tenure of another M, whose grip is open.
    pub(crate) fn transfer(self, grip: &Grip) -> Permit {
        Permit(self.end(HELD, grip))
    }

    fn end(self, state: u64, grip: &Grip) -> u64 {
        // This may overwrite a `Retaking`, whose taker then fails.
        let next = next_tenure(self.0.word.load(Relaxed), state);
        self.0.word.swap(next, AcqRel);
        self.lend(grip);
        next
    }
}
