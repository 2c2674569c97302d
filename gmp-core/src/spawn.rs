//! Starting goroutines.

use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;

use crate::Runtime;
use crate::config::{MAX_STACK_SIZE, MIN_STACK_SIZE};
use crate::context::{Side, at_home, current_goroutine, with_context, with_goroutine};
use crate::goroutine::{self, Entry, Nursery, Options};
use crate::host::{Handle, find_runtime};
use crate::join::{Aborted, JoinHandle};
use crate::util::abort_on_panic;

/// Runs `work` on a new goroutine of the current runtime.
///
/// ```
/// gmp::run(|| {
///     let squares: Vec<_> = (1..=3).map(|n| gmp::spawn(move || n * n)).collect();
///     assert_eq!(squares.into_iter().map(|g| g.join().unwrap()).sum::<i32>(), 14);
/// });
/// ```
///
/// # Panics
/// Outside a runtime; use [`Runtime::spawn`] there.
#[track_caller]
pub fn spawn<F, T>(work: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    match spawn_here(None, work) {
        Ok(handle) => handle,
        Err(error) => panic!("{error}"),
    }
}

/// Why a goroutine was not spawned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// The caller is not in a goroutine.
    #[error("there is no current gmp runtime; spawn from a goroutine, or through a `Runtime`")]
    NoRuntime,
    /// The runtime of a [`RuntimeHandle`](crate::RuntimeHandle) has been dropped.
    #[error("the gmp runtime has shut down")]
    RuntimeGone,
    /// The stack size is out of range.
    #[error("`stack_size` must be from {MIN_STACK_SIZE} to {MAX_STACK_SIZE} bytes, not {0}")]
    StackSize(usize),
}

/// Spawns a goroutine with settings of its own.
///
/// ```
/// gmp::run(|| {
///     let builder = gmp::GoroutineBuilder::new().name("parser").stack_size(8 << 20);
///     let parser = builder.spawn(|| "7".parse::<u8>()).unwrap();
///     assert_eq!(parser.name(), Some("parser"));
///     assert_eq!(parser.join().unwrap(), Ok(7));
/// });
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "it spawns nothing until told to"]
pub struct GoroutineBuilder(Options);

impl GoroutineBuilder {
    /// The settings that [`spawn`] uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for messages and dumps.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// At least this much stack, in place of the runtime's size.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.0.stack_size = Some(bytes);
        self
    }

    /// A hint for policies that know priorities. Higher is more urgent.
    pub fn priority(mut self, priority: i32) -> Self {
        self.0.priority = priority;
        self
    }

    /// A hint for policies that know deadlines.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.0.deadline = Some(deadline);
        self
    }

    /// Gives it a real thread, with that thread's thread-locals, until it ends.
    /// For libraries that hand `pthread_self()` to the kernel.
    pub fn own_thread(mut self) -> Self {
        self.0.own_thread = true;
        self
    }

    /// The place that a dump gives for its spawning, for code that spawns on behalf of another.
    pub fn spawned_at(mut self, place: &'static Location<'static>) -> Self {
        self.0.spawned_at = Some(place);
        self
    }

    /// Spawns on the current runtime.
    ///
    /// # Errors
    /// There is none, or the stack size is out of range.
    #[track_caller]
    pub fn spawn<F, T>(self, work: F) -> Result<JoinHandle<T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        spawn_here(Some(self.checked()?), work)
    }

    /// Spawns on `runtime`, from any thread.
    ///
    /// # Errors
    /// The stack size is out of range.
    #[track_caller]
    pub fn spawn_on<F, T>(self, runtime: &Runtime, work: F) -> Result<JoinHandle<T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let options = Some(self.checked()?);
        Ok(spawn_from_outside(&**runtime.scheduler(), options, work))
    }

    fn checked(mut self) -> Result<Box<Options>, SpawnError> {
        if let Some(size) = &mut self.0.stack_size {
            if !(MIN_STACK_SIZE..=MAX_STACK_SIZE).contains(size) {
                return Err(SpawnError::StackSize(*size));
            }
            // Few distinct sizes, so that stacks get reused.
            *size = size.next_power_of_two();
        }
        Ok(Box::new(self.0))
    }
}

#[track_caller]
#[inline]
fn spawn_here<F, T>(options: Option<Box<Options>>, work: F) -> Result<JoinHandle<T>, SpawnError>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let Some(context) = current_goroutine() else {
        let runtime = current_runtime().ok_or(SpawnError::NoRuntime)?;
        return Ok(spawn_from_outside(&*runtime, options, work));
    };
    crate::wait::checkpoint_in(&context);
    let (g, joiner) =
        goroutine::create(context.nursery().birth(), options, Location::caller(), work);
    if let Some(refused) = context.as_side(Side::Runtime, |host| host.spawn(g)) {
        cancel(refused);
    }
    Ok(JoinHandle(joiner))
}

#[track_caller]
#[inline(never)]
pub(crate) fn spawn_from_outside<F, T>(
    runtime: &dyn Handle,
    options: Option<Box<Options>>,
    work: F,
) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let birth = Nursery::birth_outside(runtime.id());
    let (g, joiner) = goroutine::create(birth, options, Location::caller(), work);
    if let Some(refused) = at_home(|| abort_on_panic(|| runtime.spawn(g))) {
        cancel(refused);
    }
    JoinHandle(joiner)
}

#[cold]
fn cancel(g: Entry) {
    if let Some(g) = g.claim() {
        g.cancel(Aborted::Shutdown);
    }
}

/// Whether the caller is a goroutine, so that a wait would park it and not
/// block its thread.
#[inline]
pub fn in_goroutine() -> bool {
    with_goroutine(|context| context.is_some())
}

/// The id of the current goroutine.
pub fn current_id() -> Option<u64> {
    with_goroutine(|context| Some(context?.tenant.goroutine().id()))
}

/// The runtime of the G whose slot this is, even inside an announced call.
pub(crate) fn current_runtime() -> Option<Arc<dyn Handle>> {
    with_context(|context| find_runtime(context?.tenant.goroutine().runtime_id()))
}
