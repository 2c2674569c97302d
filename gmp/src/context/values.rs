//! The values that a context carries: one of each type.

use std::any::Any;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// A child copies the list where Go would chain to it. A look-up then takes as long as there are
/// types, however deep the context is, and a drop does not recurse.
#[derive(Clone)]
pub(super) struct Values(Option<Arc<[Arc<dyn Any + Send + Sync>]>>);

// A value is `Sync`, so it is made to be used while another holder panics.
impl UnwindSafe for Values {}
impl RefUnwindSafe for Values {}

impl Values {
    pub(super) const NONE: Self = Self(None);

    pub(super) fn with<T: Any + Send + Sync>(&self, value: T) -> Self {
        let others = self.iter().filter(|other| !other.is::<T>()).cloned();
        Self(Some(others.chain([Arc::new(value) as _]).collect()))
    }

    pub(super) fn get<T: Any>(&self) -> Option<&T> {
        self.iter().find_map(|value| value.downcast_ref())
    }

    fn iter(&self) -> impl Iterator<Item = &Arc<dyn Any + Send + Sync>> {
        self.0.as_deref().into_iter().flatten()
    }
}
