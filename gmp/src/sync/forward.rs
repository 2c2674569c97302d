//! Macros for the methods that each lock and guard passes on to the `lock_api` type inside it.
//!
//! parking_lot's locks are aliases of lock_api's. Ours wrap them, for three reasons:
//!
//! - Each way to lock starts with a checkpoint, so that a loop of them can be preempted.
//! - A shutdown may unwind a first lock, which must then not be held. So `lock` goes through the
//!   timed method, with no timeout. `raw_traits` says why the untimed one does not do.
//! - lock_api's guards are `Sync` if the value is, and their `mutex()` or `rwlock()` then gives
//!   another thread the lock itself, and so a value that is not `Send`. Ours have a bound there.

/// What every lock has, however it is locked.
macro_rules! lock_basics {
    ($Lock:ident($($raw:ident: $Raw:ty),+) wraps $Inner:ident, $const_fn:ident) => {
        #[doc = concat!("The same as [`", stringify!($Lock), "::new`], as parking_lot has it.")]
        pub const fn $const_fn<T>(value: T) -> $Lock<T> {
            $Lock::new(value)
        }

        impl<T> $Lock<T> {
            /// An unlocked lock around `value`.
            pub const fn new(value: T) -> Self {
                Self::from_raw($(<$Raw>::new(),)+ value)
            }

            /// Puts `value` behind a raw lock that exists already.
            pub const fn from_raw($($raw: $Raw,)+ value: T) -> Self {
                Self(lock_api::$Inner::from_raw($($raw,)+ value))
            }

            /// The same as [`from_raw`](Self::from_raw).
            pub const fn const_new($($raw: $Raw,)+ value: T) -> Self {
                Self::from_raw($($raw,)+ value)
            }

            /// Takes the value out.
            pub fn into_inner(self) -> T {
                self.0.into_inner()
            }
        }

        impl<T: ?Sized> $Lock<T> {
            /// The value, with no need to lock.
            pub fn get_mut(&mut self) -> &mut T {
                self.0.get_mut()
            }

            /// Whether anybody held it a moment ago.
            #[track_caller]
            pub fn is_locked(&self) -> bool {
                super::platform::switch_point("is_locked");
                self.0.is_locked()
            }

            /// The address of the value. Only a holder of the lock may use it.
            pub fn data_ptr(&self) -> *mut T {
                self.0.data_ptr()
            }
        }

        impl<T> From<T> for $Lock<T> {
            fn from(value: T) -> Self {
                Self::new(value)
            }
        }

        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $Lock<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// The four forms of one way to lock: waiting, trying, with a timeout and with a deadline.
macro_rules! lock_methods {
    ($(#[$doc:meta])* $lock:ident, $try:ident, $try_for:ident, $try_until:ident -> $Guard:ident) => {
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $lock(&self) -> $Guard<'_, T> {
            let guard = self.$try_for(super::wait_list::NO_TIMEOUT);
            guard.expect("there is no deadline")
        }

        super::forward::lock_methods!(beside $lock: $try, $try_for, $try_until -> $Guard);
    };
    (beside $lock:ident: $try:ident, $try_for:ident, $try_until:ident -> $Guard:ident) => {
        #[doc = concat!("[`", stringify!($lock), "`](Self::", stringify!($lock), "),")]
        /// if that need not wait.
        #[inline]
        #[track_caller]
        pub fn $try(&self) -> Option<$Guard<'_, T>> {
            super::platform::checkpoint();
            self.0.$try().map($Guard)
        }

        #[doc = concat!("Like [`", stringify!($lock), "`](Self::", stringify!($lock), "),")]
        /// but gives up after `timeout`.
        #[inline]
        #[track_caller]
        pub fn $try_for(&self, timeout: std::time::Duration) -> Option<$Guard<'_, T>> {
            super::platform::checkpoint();
            self.0.$try_for(timeout).map($Guard)
        }

        #[doc = concat!("Like [`", stringify!($lock), "`](Self::", stringify!($lock), "),")]
        /// but gives up at `deadline`.
        #[track_caller]
        pub fn $try_until(&self, deadline: std::time::Instant) -> Option<$Guard<'_, T>> {
            super::platform::checkpoint();
            self.0.$try_until(deadline).map($Guard)
        }
    };
}

/// Makes a guard stand for the value. It lends `&mut` too if `mut` is given.
macro_rules! guard_traits {
    ([$($generics:tt)*] $Guard:ty, mut) => {
        super::forward::guard_traits!([$($generics)*] $Guard);

        impl<$($generics)*> std::ops::DerefMut for $Guard {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.0
            }
        }
    };
    ([$($generics:tt)*] $Guard:ty) => {
        impl<$($generics)*> std::ops::Deref for $Guard {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        impl<$($generics)*> std::fmt::Debug for $Guard where T: std::fmt::Debug {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<$($generics)*> std::fmt::Display for $Guard where T: std::fmt::Display {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}

/// A guard's ways to unlock. The last three methods let go of the lock only for a while.
macro_rules! unlock_methods {
    ($Inner:ident) => {
        /// Unlocks, and lets nobody overtake the first waiter.
        pub fn unlock_fair(this: Self) {
            lock_api::$Inner::unlock_fair(this.0);
        }

        /// Unlocks, runs `work`, and locks again.
        pub fn unlocked<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
            lock_api::$Inner::unlocked(&mut this.0, work)
        }

        /// As [`unlocked`](Self::unlocked), with a fair unlock.
        pub fn unlocked_fair<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
            lock_api::$Inner::unlocked_fair(&mut this.0, work)
        }

        /// Lets the first waiter have the lock, if there is one, and locks again.
        pub fn bump(this: &mut Self) {
            lock_api::$Inner::bump(&mut this.0);
        }
    };
}

/// A guard's ways to narrow itself. They lend `&mut` if `mut` is given.
macro_rules! map_methods {
    ($Inner:ident -> $Mapped:ident<$life:lifetime> $(, $mut:tt)?) => {
        /// Narrows the guard to a part of the value.
        pub fn map<U: ?Sized>(
            this: Self,
            part: impl FnOnce(&$($mut)? T) -> &$($mut)? U,
        ) -> $Mapped<$life, U> {
            lock_api::$Inner::map(this.0, part)
        }

        /// As [`map`](Self::map), or gives the guard back if there is no such part.
        pub fn try_map<U: ?Sized>(
            this: Self,
            part: impl FnOnce(&$($mut)? T) -> Option<&$($mut)? U>,
        ) -> Result<$Mapped<$life, U>, Self> {
            lock_api::$Inner::try_map(this.0, part).map_err(Self)
        }

        /// As [`map`](Self::map), or gives the guard back along with the error of `part`.
        pub fn try_map_or_err<U: ?Sized, E>(
            this: Self,
            part: impl FnOnce(&$($mut)? T) -> Result<&$($mut)? U, E>,
        ) -> Result<$Mapped<$life, U>, (Self, E)> {
            let mapped = lock_api::$Inner::try_map_or_err(this.0, part);
            mapped.map_err(|(guard, error)| (Self(guard), error))
        }
    };
}

/// An upgradable guard's ways to be the writer for a while.
macro_rules! with_upgraded_methods {
    () => {
        /// Is the writer for as long as `work` runs.
        #[track_caller]
        pub fn with_upgraded<U>(&mut self, work: impl FnOnce(&mut T) -> U) -> U {
            self.0.with_upgraded(work)
        }

        /// As [`with_upgraded`](Self::with_upgraded), if there is no other reader.
        pub fn try_with_upgraded<U>(&mut self, work: impl FnOnce(&mut T) -> U) -> Option<U> {
            self.0.try_with_upgraded(work)
        }

        /// As [`with_upgraded`](Self::with_upgraded), but gives up after `timeout`.
        #[track_caller]
        pub fn try_with_upgraded_for<U>(
            &mut self,
            timeout: std::time::Duration,
            work: impl FnOnce(&mut T) -> U,
        ) -> Option<U> {
            self.0.try_with_upgraded_for(timeout, work)
        }

        /// As [`with_upgraded`](Self::with_upgraded), but gives up at `deadline`.
        #[track_caller]
        pub fn try_with_upgraded_until<U>(
            &mut self,
            deadline: std::time::Instant,
            work: impl FnOnce(&mut T) -> U,
        ) -> Option<U> {
            self.0.try_with_upgraded_until(deadline, work)
        }
    };
}

pub(super) use {
    guard_traits, lock_basics, lock_methods, map_methods, unlock_methods, with_upgraded_methods,
};
