//! Tells ThreadSanitizer of each switch. It keeps a call stack for each thread, which a G that
//! moves would corrupt. In any other build this compiles to nothing.

#[cfg(not(thread_sanitizer))]
pub(super) struct Fiber;

#[cfg(not(thread_sanitizer))]
impl Fiber {
    pub(super) fn new() -> Self {
        Self
    }

    #[inline(always)]
    pub(super) fn run(&self, resume: impl FnOnce()) {
        resume();
    }
}

#[cfg(thread_sanitizer)]
pub(super) use self::announced::Fiber;

#[cfg(thread_sanitizer)]
mod announced {
    use std::ffi::{c_uint, c_void};

    /// Orders what comes before a switch before what follows it, as one thread does.
    const SYNCHRONIZE: c_uint = 0;

    unsafe extern "C" {
        safe fn __tsan_get_current_fiber() -> *mut c_void;
        safe fn __tsan_create_fiber(flags: c_uint) -> *mut c_void;
        fn __tsan_switch_to_fiber(fiber: *mut c_void, flags: c_uint);
        fn __tsan_destroy_fiber(fiber: *mut c_void);
    }

    pub(in crate::context) struct Fiber(*mut c_void);

    impl Fiber {
        pub(in crate::context) fn new() -> Self {
            Self(__tsan_create_fiber(0))
        }

        #[inline(always)]
        pub(in crate::context) fn run(&self, resume: impl FnOnce()) {
            let machine = __tsan_get_current_fiber();
            // SAFETY: the fiber is alive, and only its slot's owner runs it.
            unsafe { __tsan_switch_to_fiber(self.0, SYNCHRONIZE) };
            resume();
            // SAFETY: this is the fiber that this thread has just left.
            unsafe { __tsan_switch_to_fiber(machine, SYNCHRONIZE) };
        }
    }

    impl Drop for Fiber {
        fn drop(&mut self) {
            // SAFETY: it is current only within `run`, which borrows it.
            unsafe { __tsan_destroy_fiber(self.0) };
        }
    }
}
