//! Delays at the points where two threads race, for a stress test.
//!
//! Most races are a few instructions wide, and a test would meet them once in
//! years. Without the feature `jitter` a point compiles to nothing.

#[cfg(feature = "jitter")]
pub(crate) use self::delays::jitter_point as jitter;
#[cfg(feature = "jitter")]
pub use self::delays::{jitter_point, set_jitter};

#[cfg(not(feature = "jitter"))]
#[inline(always)]
pub(crate) fn jitter() {}

#[cfg(feature = "jitter")]
mod delays {
    use std::panic::Location;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::{Duration, Instant};

    use fastrand::Rng;

    /// Zero for no delays.
    static SEED: AtomicU64 = AtomicU64::new(0);
    /// Not a thread-local, since points lie where those are being switched.
    static RNG_STATE: AtomicU64 = AtomicU64::new(0);

    /// Starts or stops the delays, in every runtime of the process.
    ///
    /// The seed picks a few points that stall often. A race needs one thread held
    /// up while another runs at full speed, so the rest stall seldom.
    pub fn set_jitter(seed: Option<u64>) {
        let seed = seed.map_or(0, |seed| Rng::with_seed(seed).u64(1..));
        SEED.store(seed, Relaxed);
        RNG_STATE.store(seed, Relaxed);
    }

    /// Marks a place where two threads race. Now and then it spins, yields the core or sleeps, for
    /// up to 300 µs.
    ///
    /// It is for the crates of this workspace, and is not part of the API.
    #[doc(hidden)]
    #[track_caller]
    #[inline(never)]
    pub fn jitter_point() {
        let seed = SEED.load(Relaxed);
        if seed == 0 {
            return;
        }
        let point = Location::caller();
        let point = u64::from(point.line()) << 8 | point.file().len() as u64;
        let is_favoured = Rng::with_seed(seed ^ point).u8(..8) == 0;
        // No read-modify-write, which would be a fence and hide a missing one.
        let mut rng = Rng::with_seed(RNG_STATE.load(Relaxed));
        let stalls = rng.u32(..if is_favoured { 4 } else { 400 }) == 0;
        RNG_STATE.store(rng.get_seed(), Relaxed);
        match stalls.then(|| rng.u8(..4)) {
            None => {}
            Some(0) => std::thread::sleep(Duration::from_micros(rng.u64(1..300))),
            Some(1) => std::thread::yield_now(),
            Some(_) => {
                let end = Instant::now() + Duration::from_nanos(rng.u64(..30_000));
                while Instant::now() < end {}
            }
        }
    }
}
