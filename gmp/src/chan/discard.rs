//! Dropping values of the user's that nobody will take.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{mem, thread};

/// Drops all of `values`, and then passes on the first panic of their destructors.
///
/// A collection's own `Drop` goes on to the next value while it unwinds, so a second panic would
/// abort the process. So would any panic that we passed on during an unwind; the panic hook has
/// reported it, and it goes no further.
pub(crate) fn drop_each<I: IntoIterator>(values: I) {
    if !mem::needs_drop::<I::Item>() {
        return;
    }
    let (mut values, mut first_panic) = (values.into_iter(), None);
    while let Err(panic) = catch_unwind(AssertUnwindSafe(|| while values.next().is_some() {})) {
        first_panic.get_or_insert(panic);
    }
    if let Some(panic) = first_panic
        && !thread::panicking()
    {
        resume_unwind(panic);
    }
}
