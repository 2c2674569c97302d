//! Values that belong to one goroutine.
//!
//! The core keeps one value of each type for a goroutine, so the macro makes a type for each key.
//! It also declares a thread-local, for use where there is no goroutine.

use std::any::TypeId;
use std::cell::{Cell, OnceCell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;
use std::{fmt, thread};

use gmp_core::{goroutine_local, goroutine_local_send};

/// Declares [`LocalKey`]s, of which each goroutine has its own value.
///
/// The syntax is that of [`thread_local!`]. A value is made at its first use, and dropped when its
/// goroutine ends, before `join` or the scope returns. A new goroutine inherits none. On a plain
/// thread the values belong to the thread.
///
/// A real thread-local does not do this in any mode: later goroutines reuse it, as tasks do a pool's.
///
/// A [task](crate::spawn_async) has its values in every poll. If it has one whose type is not `Send`,
/// it keeps its stack between polls.
///
/// ```
/// use std::cell::{Cell, RefCell};
///
/// gmp::goroutine_local! {
///     static REQUEST: Cell<u32> = const { Cell::new(0) };
///     static STEPS: RefCell<Vec<&'static str>> = RefCell::default();
/// }
///
/// gmp::run(|| {
///     REQUEST.set(7);
///     STEPS.with_borrow_mut(|steps| steps.push("parsed"));
///     assert_eq!(gmp::spawn(|| REQUEST.get()).join().unwrap(), 0);
///     assert_eq!((REQUEST.get(), STEPS.take()), (7, vec!["parsed"]));
/// });
/// ```
///
/// No reference to a value can get out:
///
/// ```compile_fail
/// gmp::goroutine_local!(static NAME: String = String::new());
/// let escaped: &String = NAME.with(|name| name);
/// ```
#[macro_export]
macro_rules! goroutine_local {
    // `expr` matches `const { .. }` too.
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::LocalKey<$type> = {
            enum __GmpKey {}
            ::std::thread_local! {
                static __GMP_OF_THREAD: ::core::cell::OnceCell<$type> =
                    const { ::core::cell::OnceCell::new() };
            }
            #[allow(unused_imports)]
            use $crate::__AnyValue as _;
            let find = <$crate::__Finder<__GmpKey, $type>>::FIND;
            $crate::LocalKey::__new(|| $init, find, &__GMP_OF_THREAD)
        };
    )*};
}

/// The key to a value of which each goroutine has its own. [`goroutine_local!`] declares one.
///
/// A goroutine's values are dropped in the reverse of the order in which they were made. Their
/// destructors run in the goroutine, and may wait and use other keys.
pub struct LocalKey<T: 'static> {
    init: fn() -> T,
    of_goroutine: Find<T>,
    of_thread: &'static thread::LocalKey<OnceCell<T>>,
}

type Found<T> = Result<Rc<dyn AsRef<T>>, AccessError>;
type Find<T> = fn(&mut dyn FnMut() -> T) -> Option<Found<T>>;

/// Lets the macro choose by whether `T` is `Send`: the inherent `FIND` hides the trait's if it is.
#[doc(hidden)]
#[derive(Debug)]
pub struct __Finder<Key, T>(PhantomData<(Key, T)>);

impl<Key: Send + 'static, T: Send + 'static> __Finder<Key, T> {
    pub const FIND: Find<T> = |init| find::<Key, T>(init, |new| goroutine_local_send(new));
}

#[doc(hidden)]
pub trait __AnyValue<T> {
    const FIND: Find<T>;
}

impl<Key: 'static, T: 'static> __AnyValue<T> for __Finder<Key, T> {
    const FIND: Find<T> = |init| find::<Key, T>(init, |new| goroutine_local(new));
}

/// A goroutine-local value was used during or after its destruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the goroutine-local value is being dropped, or has been")]
#[non_exhaustive]
pub struct AccessError;

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new(
        init: fn() -> T,
        of_goroutine: Find<T>,
        of_thread: &'static thread::LocalKey<OnceCell<T>>,
    ) -> Self {
        Self {
            init,
            of_goroutine,
            of_thread,
        }
    }

    /// Lends this goroutine's value to `access`, which may wait.
    ///
    /// # Panics
    /// If the value is being dropped, or has been.
    #[track_caller]
    pub fn with<F: FnOnce(&T) -> R, R>(&'static self, access: F) -> R {
        unwrap_access(self.try_with(access))
    }

    /// Like [`with`](Self::with), for a destructor that may run after this value's.
    ///
    /// # Errors
    /// The value is being dropped, or has been.
    pub fn try_with<F: FnOnce(&T) -> R, R>(&'static self, access: F) -> Result<R, AccessError> {
        self.try_with_init(self.init, access)
    }

    fn try_with_init<R>(
        &'static self,
        mut init: impl FnMut() -> T,
        access: impl FnOnce(&T) -> R,
    ) -> Result<R, AccessError> {
        match (self.of_goroutine)(&mut init) {
            Some(found) => Ok(access((*found?).as_ref())),
            None => self.try_with_thread(init, access),
        }
    }

    /// Out of line, so that no caller keeps a thread-local's address across a wait.
    #[inline(never)]
    fn try_with_thread<R>(
        &'static self,
        init: impl FnOnce() -> T,
        access: impl FnOnce(&T) -> R,
    ) -> Result<R, AccessError> {
        let accessed = self.of_thread.try_with(|cell| {
            // Made outside `get_or_init`, since `init` may itself set the value.
            access(cell.get().unwrap_or_else(|| {
                let value = init();
                cell.get_or_init(|| value)
            }))
        });
        accessed.map_err(|_| AccessError)
    }

    /// Makes the value from `new` if there is none yet, and else passes both to `replace`.
    #[track_caller]
    fn store<V>(&'static self, new: V, wrap: fn(V) -> T, replace: fn(&T, V) -> V) {
        let new = Cell::new(Some(new));
        let init = || wrap(new.take().expect("a value is made once"));
        unwrap_access(self.try_with_init(init, |old| new.take().map(|new| replace(old, new))));
    }
}

#[track_caller]
fn unwrap_access<R>(accessed: Result<R, AccessError>) -> R {
    match accessed {
        Ok(result) => result,
        Err(error) => panic!("{error}"),
    }
}

impl<T: 'static> LocalKey<Cell<T>> {
    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.store(value, Cell::new, Cell::replace);
    }

    /// A copy of the value.
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

/// Each of these panics if the value is borrowed in a way that rules it out.
impl<T: 'static> LocalKey<RefCell<T>> {
    /// Lends the value to `access`.
    #[track_caller]
    pub fn with_borrow<F: FnOnce(&T) -> R, R>(&'static self, access: F) -> R {
        self.with(|cell| access(&cell.borrow()))
    }

    /// Lends the value to `access`, which may change it.
    #[track_caller]
    pub fn with_borrow_mut<F: FnOnce(&mut T) -> R, R>(&'static self, access: F) -> R {
        self.with(|cell| access(&mut cell.borrow_mut()))
    }

    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.store(value, RefCell::new, RefCell::replace);
    }

    /// Takes the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

/// The current goroutine's value for `Key`. `None` if there is no goroutine. `local` is the core's
/// look-up.
fn find<Key: 'static, T: 'static>(
    init: &mut dyn FnMut() -> T,
    local: impl FnOnce(&mut dyn FnMut() -> Keyed<Key, T>) -> Option<Rc<Keyed<Key, T>>>,
) -> Option<Found<T>> {
    // The core drops values in the reverse of the order in which they were made, so asking for this
    // one first makes it outlast the others.
    let dropped = goroutine_local_send(DroppedKeys::default)?;
    if dropped.0.borrow().contains(&TypeId::of::<Key>()) {
        return Some(Err(AccessError));
    }
    let keyed = local(&mut || Keyed {
        value: init(),
        kept_by: Cell::new(None),
        key: PhantomData,
    })?;
    if keyed.kept_by.get().is_none() {
        keyed.kept_by.set(Some(dropped.address()));
    }
    Some(Ok(keyed))
}

/// Keeps a destructor from making a dropped value anew, which could go on for ever.
#[derive(Default)]
struct DroppedKeys(RefCell<Vec<TypeId>>);

impl DroppedKeys {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// A value, in a type that `Key` makes its own. Dropping it records the key as dropped.
struct Keyed<Key: 'static, T> {
    value: T,
    /// The address of its goroutine's `DroppedKeys`. An `Rc` would keep a task on its stack. It is
    /// unset in a value that was not kept, because its initialiser had set another.
    kept_by: Cell<Option<usize>>,
    key: PhantomData<Key>,
}

impl<Key, T> AsRef<T> for Keyed<Key, T> {
    fn as_ref(&self) -> &T {
        &self.value
    }
}

impl<Key, T> Drop for Keyed<Key, T> {
    fn drop(&mut self) {
        // A coroutine of the user's own may have kept the value until a later goroutine.
        if let Some(address) = self.kept_by.get()
            && let Some(dropped) = goroutine_local_send(DroppedKeys::default)
            && dropped.address() == address
        {
            dropped.0.borrow_mut().push(TypeId::of::<Key>());
        }
    }
}
