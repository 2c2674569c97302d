//! Values that belong to one G, and end with it.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use crate::util::drop_despite_panics;

/// At most one value of each type, in the order in which they were added.
#[derive(Default)]
pub(crate) struct Locals(RefCell<Vec<Rc<dyn Any>>>);

impl Locals {
    pub(crate) fn find<T: Any>(&self) -> Option<Rc<T>> {
        let values = self.0.borrow();
        let value = values.iter().find(|value| value.is::<T>())?;
        Rc::clone(value).downcast().ok()
    }

    /// Keeps the value that is there already, if making `value` has added one.
    pub(crate) fn add<T: Any>(&self, value: T) -> Rc<T> {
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

    /// Drops them one at a time, since a destructor may use another or add one.
    #[cold]
    fn drop_each(&self) {
        std::iter::from_fn(|| self.0.borrow_mut().pop()).for_each(drop_despite_panics);
        self.0.take();
    }
}
