//! A G's own settings.

use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// The settings of a `GoroutineBuilder`. Few Gs have any, so they are boxed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) priority: i32,
    pub(crate) deadline: Option<Instant>,
    pub(crate) own_thread: bool,
    pub(crate) spawned_at: Option<&'static Location<'static>>,
}

impl Options {
    /// As much of the name as goes into logs and fixed buffers.
    pub(crate) fn short_name(&self) -> Option<&str> {
        self.name
            .as_deref()
            .map(|name| &name[..name.floor_char_boundary(64)])
    }
}

/// What a policy may read of a G. They are atomic, because it may read through a stale reference.
pub(super) struct Hints {
    priority: AtomicI32,
    /// One more than the P's number, or 0 before the G has run.
    last_processor: AtomicU32,
    /// Nanoseconds from `ORIGIN`, plus `AT_ORIGIN`; 0 for none.
    deadline: AtomicU64,
}

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
const AT_ORIGIN: u64 = 1 << 63;

impl Hints {
    #[inline]
    pub(super) fn begin(&self, options: Option<&Options>) {
        let deadline = options.and_then(|options| options.deadline);
        self.priority
            .store(options.map_or(0, |options| options.priority), Relaxed);
        self.last_processor.store(0, Relaxed);
        self.deadline.store(deadline.map_or(0, encode), Relaxed);
    }

    #[inline]
    pub(super) fn priority(&self) -> i32 {
        self.priority.load(Relaxed)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.deadline.load(Relaxed) {
            0 => None,
            nanos @ AT_ORIGIN.. => ORIGIN.checked_add(Duration::from_nanos(nanos - AT_ORIGIN)),
            nanos => ORIGIN.checked_sub(Duration::from_nanos(AT_ORIGIN - nanos)),
        }
    }

    #[inline]
    pub(super) fn last_processor(&self) -> Option<usize> {
        (self.last_processor.load(Relaxed) as usize).checked_sub(1)
    }

    #[inline]
    pub(super) fn ran_on(&self, processor: usize) {
        self.last_processor.store(processor as u32 + 1, Relaxed);
    }
}

/// Saturates some 292 years either side of `ORIGIN`.
fn encode(deadline: Instant) -> u64 {
    let nanos = |span: Duration| span.as_nanos().min(u128::from(AT_ORIGIN - 1)) as u64;
    AT_ORIGIN + nanos(deadline.saturating_duration_since(*ORIGIN))
        - nanos(ORIGIN.saturating_duration_since(deadline))
}
