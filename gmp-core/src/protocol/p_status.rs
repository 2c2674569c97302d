//! The status of a P, which decides who may touch its private half: Go's `p.status`.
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
//! Go's monitor takes a P only from a system call. Ours must also take it from a G that computes or
//! blocks without telling the runtime. So holding a P comes in two degrees:
//!
//! - While the M runs scheduler code, it has the P *pinned*, much as Go's `procPin` does. Its
//!   [`PinFlag`] is set, and nobody can take the P. A [`PGuard`] gives it the private half, as a
//!   `MutexGuard` would.
//! - While a G's own code runs, the M keeps only a [`PToken`]. The monitor may *retake* the P at any
//!   moment. Each change of holder changes the generation in the status word, so the M finds its
//!   token invalid when it next tries to pin the P.
//!
//! # Why a P never has two holders
//!
//! Pinning is frequent and retaking is rare, so the taker pays for both fences:
//!
//! ```text
//! pin                          retake
//!   set the flag                 Held to Retaking
//!   light fence                  heavy fence
//!   still Held? go on            flag clear? Retaking to Idle
//! ```
//!
//! At least one side sees the other's first line. A holder that sees `Retaking` tries to turn it
//! back, and that compare-and-swap or the taker's decides.
//!
//! Nobody waits on this word, so it has no wake-up to lose. Whoever makes a P idle passes it on
//! through [`idle`](super::idle).

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicU64, UnsafeCell, heavy_fence, jitter, light_fence, overwrite};

// The word holds, from its lowest bit up: a state, the generation, and the number of the P.
const IDLE: u64 = 0;
const HELD: u64 = 1;
const SYSCALL: u64 = 2;
const RETAKING: u64 = 3;
const DEAD: u64 = 4;
const STATE: u64 = 0b111;
const ONE_GENERATION: u64 = 1 << 3;
/// With its number in the word, no P accepts the token of another.
const PROCESSOR_SHIFT: u32 = 51;
const GENERATION: u64 = (1 << PROCESSOR_SHIFT) - ONE_GENERATION;

/// An M's proof that it holds a P: the value of the status word while it is `Held` by that M.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PToken(u64);

impl PToken {
    /// No P accepts this.
    const NONE: Self = Self(u64::MAX);

    /// The number of the P.
    #[inline]
    pub(crate) fn processor(self) -> usize {
        (self.0 >> PROCESSOR_SHIFT) as usize
    }

    #[inline]
    fn with(self, state: u64) -> u64 {
        self.0 & !STATE | state
    }
}

fn next_generation(word: u64, state: u64) -> u64 {
    word & !(GENERATION | STATE) | (word + ONE_GENERATION) & GENERATION | state
}

/// Set while an M has its P pinned. It belongs to the M and not to the P, because an M
/// that has lost its P sets the flag before it finds that out.
#[derive(Default)]
pub(crate) struct PinFlag(AtomicBool);

/// The status word of a P, and the private half `T` that it guards.
pub(crate) struct PStatus<T> {
    word: AtomicU64,
    /// Admits one taker at a time. Otherwise one could complete the `Retaking` of another.
    has_taker: AtomicBool,
    private: UnsafeCell<T>,
}

// SAFETY: the word lets one thread at a time reach `private`, as a mutex does.
unsafe impl<T: Send> Sync for PStatus<T> {}

impl<T> PStatus<T> {
    pub(crate) fn new(processor: usize, private: T) -> Self {
        Self {
            word: AtomicU64::new((processor as u64) << PROCESSOR_SHIFT | IDLE),
            has_taker: AtomicBool::new(false),
            private: UnsafeCell::new(private),
        }
    }

    /// True also of a P that is pending in the idle lists, since no M has acquired that yet.
    pub(crate) fn has_no_holder(&self) -> bool {
        matches!(self.word.load(Relaxed) & STATE, IDLE | DEAD)
    }

    pub(crate) fn is_in_syscall(&self) -> bool {
        self.word.load(Relaxed) & STATE == SYSCALL
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.word.load(Relaxed) & STATE == DEAD
    }

    /// Whether the M with `token` still holds the P.
    pub(crate) fn is_valid(&self, token: PToken) -> bool {
        self.word.load(Relaxed) & !STATE == token.with(0)
    }

    /// `Idle` or `Dead` to `Held`, for the M that was given this P.
    pub(crate) fn acquire(&self, flag: &PinFlag) -> (PGuard<'_, T>, PToken) {
        flag.0.store(true, Relaxed);
        let acquire = |word| matches!(word & STATE, IDLE | DEAD).then(|| PToken(word).with(HELD));
        // This acquires the last holder's writes, and releases the flag to a taker.
        let before = self.word.fetch_update(AcqRel, Relaxed, acquire);
        let token = PToken(PToken(before.expect("a P was given to two Ms")).with(HELD));
        (PGuard(self, PhantomData), token)
    }

    /// Turns a token back into a guard, unless the P was retaken.
    ///
    /// # Safety
    /// `token` was given to the M of `flag`, which has no guard now.
    #[inline]
    pub(crate) unsafe fn pin(&self, token: PToken, flag: &PinFlag) -> Option<PGuard<'_, T>> {
        flag.0.store(true, Relaxed);
        jitter();
        light_fence(); // Pairs with `retake`.
        // The Acquire pairs with `PGuard::transfer`.
        let kept = self.word.load(Acquire) == token.0 || self.cancel_retake(token, flag);
        kept.then_some(PGuard(self, PhantomData))
    }

    /// Keeps the P if its taker has not finished yet.
    #[cold]
    fn cancel_retake(&self, token: PToken, flag: &PinFlag) -> bool {
        // The taker may have turned the word back to `Held` itself.
        let kept = self.transition(token, [HELD, RETAKING], HELD);
        flag.0.store(kept, Release);
        kept
    }

    /// `Syscall` to `Held`, unless the P was retaken. It is not pinned afterwards.
    #[inline]
    pub(crate) fn exit_syscall(&self, token: PToken) -> bool {
        self.transition(token, [SYSCALL; 2], HELD)
    }

    /// `Held` or `Syscall` to `Idle`. The caller must pass the P on.
    ///
    /// # Safety
    /// `token` was given to the M of `flag`.
    pub(crate) unsafe fn retake(&self, token: PToken, flag: &PinFlag) -> bool {
        let take_from = |state| self.make_idle(|word| word == token.with(state));
        // An M in a system call has no guard, and comes back through a compare-and-swap.
        if take_from(SYSCALL) {
            return true;
        }
        // The first test only saves the fence when the P is plainly pinned.
        if flag.0.load(Relaxed) || self.has_taker.swap(true, Acquire) {
            return false;
        }
        jitter();
        // The Acquire pairs with `PGuard::unpin`, so we see the M's writes to the P.
        let retaken = self.transition(token, [HELD; 2], RETAKING)
            && heavy_fence()
            && !flag.0.load(Acquire)
            && take_from(RETAKING);
        // If we gave up half way, the word must not stay at `Retaking`.
        self.transition(token, [RETAKING; 2], HELD);
        self.has_taker.store(false, Release);
        retaken
    }

    /// `Syscall` to `Idle`, whoever holds the P. The caller must pass it on.
    pub(crate) fn retake_from_syscall(&self) -> bool {
        self.make_idle(|word| word & STATE == SYSCALL)
    }

    fn make_idle(&self, is_wanted: impl Fn(u64) -> bool) -> bool {
        jitter();
        let idle = |word| is_wanted(word).then(|| next_generation(word, IDLE));
        self.word.fetch_update(AcqRel, Relaxed, idle).is_ok()
    }

    /// From either of two states to a third, if `token` is still valid.
    #[inline]
    fn transition(&self, token: PToken, from: [u64; 2], to: u64) -> bool {
        let is_wanted = |word| word == token.with(from[0]) || word == token.with(from[1]);
        let change = |word| is_wanted(word).then(|| token.with(to));
        self.word.fetch_update(AcqRel, Relaxed, change).is_ok()
    }
}

/// Access to the private half of a P, which cannot be retaken meanwhile. The methods that consume
/// it take the flag of the M that holds it, and clear that.
#[must_use = "the P is lost unless its M unpins or releases it"]
pub(crate) struct PGuard<'a, T>(&'a PStatus<T>, PhantomData<&'a mut T>);

impl<T> PGuard<'_, T> {
    #[inline]
    pub(crate) fn get(&self) -> &T {
        // SAFETY: the M's flag is set until this is consumed, so the P stays its own.
        self.0.private.with_mut(|p| unsafe { &*p })
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        // SAFETY: as in `get`, and a P has one guard at a time.
        self.0.private.with_mut(|p| unsafe { &mut *p })
    }

    /// The M keeps the P, but from now on it may be retaken.
    #[inline]
    pub(crate) fn unpin(self, flag: &PinFlag) {
        flag.0.store(false, Release);
    }

    /// `Held` to `Syscall`, from which anybody may take the P.
    #[inline]
    pub(crate) fn enter_syscall(self, flag: &PinFlag) {
        let word = &self.0.word;
        // A plain store will do. The flag is cleared only after it, so a taker whose `Retaking` this
        // overwrites finds the flag set or the word changed. The Release pairs with `make_idle`.
        overwrite(word, PToken(word.load(Relaxed)).with(SYSCALL), Release);
        jitter();
        self.unpin(flag);
    }

    /// `Held` to `Idle`. The caller must pass the P on.
    pub(crate) fn release(self, flag: &PinFlag) {
        self.change_holder(IDLE, flag);
    }

    /// `Held` to `Dead`, when there are to be fewer Ps.
    pub(crate) fn retire(self, flag: &PinFlag) {
        self.change_holder(DEAD, flag);
    }

    /// Gives the P straight to another M, unpinned. Returns that M's token.
    pub(crate) fn transfer(self, flag: &PinFlag) -> PToken {
        PToken(self.change_holder(HELD, flag))
    }

    fn change_holder(self, state: u64, flag: &PinFlag) -> u64 {
        // This may overwrite a `Retaking`, whose taker then fails.
        let next = next_generation(self.0.word.load(Relaxed), state);
        self.0.word.swap(next, AcqRel);
        self.unpin(flag);
        next
    }
}

/// An M's token and flag, which all threads see. It serves the Ps of one scheduler.
///
/// Only the methods here and in [`LocalHolder`] store the token. So the two always belong together,
/// which is what the unsafe methods of [`PStatus`] ask for.
pub(crate) struct Holder {
    /// The token that it was given last. Only the P's status says whether that is still valid.
    token: AtomicU64,
    flag: PinFlag,
    has_local: AtomicBool,
}

impl Holder {
    pub(crate) fn new() -> Self {
        Self {
            token: AtomicU64::new(PToken::NONE.0),
            flag: PinFlag::default(),
            has_local: AtomicBool::new(false),
        }
    }

    /// The methods that only the M's own thread may use. Panics if it is asked twice.
    pub(crate) fn local(&self) -> LocalHolder<'_> {
        assert!(!self.has_local.swap(true, Relaxed), "an M has two threads");
        LocalHolder(self, PhantomData)
    }

    pub(crate) fn token(&self) -> Option<PToken> {
        Some(self.last_token()).filter(|&token| token != PToken::NONE)
    }

    /// Takes this M's P, and returns its number. The caller must pass the P on.
    pub(crate) fn retake<'a, T: 'a>(
        &self,
        status_of: impl FnOnce(usize) -> &'a PStatus<T>,
    ) -> Option<usize> {
        let token = self.token()?;
        // SAFETY: the token and the flag are both this M's.
        if !unsafe { status_of(token.processor()).retake(token, &self.flag) } {
            return None;
        }
        jitter();
        // The M may have noticed its loss and got another P by now. That token must stay.
        let _ = self
            .token
            .compare_exchange(token.0, PToken::NONE.0, Relaxed, Relaxed);
        Some(token.processor())
    }

    #[inline]
    fn last_token(&self) -> PToken {
        PToken(self.token.load(Relaxed))
    }
}

/// An M's own access to its [`Holder`]. There is one for each M, and it is not `Sync`.
pub(crate) struct LocalHolder<'m>(&'m Holder, PhantomData<Cell<()>>);

impl LocalHolder<'_> {
    pub(crate) fn acquire<'a, T>(&self, status: &'a PStatus<T>) -> PGuard<'a, T> {
        let (guard, token) = status.acquire(&self.0.flag);
        self.0.token.store(token.0, Relaxed);
        guard
    }

    /// `None` if the P was retaken, or `status` is not that of the P which the M holds.
    #[inline(always)]
    pub(crate) fn pin<'a, T>(&self, status: &'a PStatus<T>) -> Option<PGuard<'a, T>> {
        let flag = &self.0.flag;
        assert!(!flag.0.load(Relaxed), "an M pinned a P twice");
        // SAFETY: the token and the flag are both this M's. The flag is set while the M has a guard,
        // and only this thread sets it.
        unsafe { status.pin(self.0.last_token(), flag) }
    }

    #[inline(always)]
    pub(crate) fn unpin<T>(&self, guard: PGuard<'_, T>) {
        guard.unpin(&self.0.flag);
    }

    #[inline(always)]
    pub(crate) fn enter_syscall<T>(&self, guard: PGuard<'_, T>) {
        guard.enter_syscall(&self.0.flag);
    }

    /// Returns whether the M still holds the P.
    #[inline(always)]
    pub(crate) fn exit_syscall<T>(&self, status: &PStatus<T>) -> bool {
        status.exit_syscall(self.0.last_token())
    }

    pub(crate) fn release<T>(&self, guard: PGuard<'_, T>) {
        self.forget_token();
        guard.release(&self.0.flag);
    }

    pub(crate) fn retire<T>(&self, guard: PGuard<'_, T>) {
        self.forget_token();
        guard.retire(&self.0.flag);
    }

    /// Gives the P to an M that has none.
    pub(crate) fn transfer<T>(&self, guard: PGuard<'_, T>, to: &Holder) {
        self.forget_token();
        to.token.store(guard.transfer(&self.0.flag).0, Relaxed);
    }

    pub(crate) fn forget_token(&self) {
        self.0.token.store(PToken::NONE.0, Relaxed);
    }
}
