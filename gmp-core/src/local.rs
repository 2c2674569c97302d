//! Values that belong to one goroutine.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use crate::context::{Side, with_context};
use crate::util::drop_despite_panics;

/// The current goroutine's one value of type `T`, made by `init` at its first use.
///
/// The goroutine lets go of it when its closure has returned, before `join`
/// does, and the latest first. That holds in every mode. `None` on a plain
/// thread and on an M's own thread-locals.
pub fn goroutine_local<T: Any>(init: impl FnOnce() -> T) -> Option<Rc<T>> {
    with_locals(Locals::find)?.or_else(|| {
        // No slot is borrowed meanwhile: `init` may suspend a coroutine of the
        // user's own, and a later G may resume it.
        let value = init();
        with_locals(|locals| locals.add(value))
    })
}

fn with_locals<R>(work: impl FnOnce(&Locals) -> R) -> Option<R> {
    with_context(|context| {
        let context = context.filter(|context| !context.is_on(Side::Runtime))?;
        Some(work(&context.tenant.locals))
    })
}

#[derive(Default)]
pub(crate) struct Locals(RefCell<Vec<Rc<dyn Any>>>);

impl Locals {
    fn find<T: Any>(&self) -> Option<Rc<T>> {
        let values = self.0.borrow();
        let value = values.iter().find(|value| value.is::<T>())?;
        Rc::clone(value).downcast().ok()
    }

    /// The first value stays, should `init` itself have asked for one.
    fn add<T: Any>(&self, value: T) -> Rc<T> {
        self.find().unwrap_or_else(|| {
            let value = Rc::new(value);
            self.0.borrow_mut().push(value.clone());
            value
        })
    }

    #[inline]
    pub(crate) fn clear(&self) {
        if !self.0.borrow().is_empty() {
            self.drop_each();
        }
    }

    /// One at a time, since a destructor may use another or add one.
    #[cold]
    fn drop_each(&self) {
        std::iter::from_fn(|| self.0.borrow_mut().pop()).for_each(drop_despite_panics);
        self.0.take();
    }
}
