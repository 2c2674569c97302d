//! A `tracing` subscriber that stores spans by kernel thread.
//!
//! tracing-subscriber's registry keeps three things for each thread:
//!
//! | what | used by | so it runs on |
//! |---|---|---|
//! | the spans that are entered | `enter`, `exit`, `current_span`, events | the G's thread-locals |
//! | a shard of its storage, of which there are 4,096 | `new_span`, `try_close` | the M's |
//! | the results of per-layer filters, from `enabled` until the span or event is made | both | the M's for a span, the G's for an event |

// Only to pass on `downcast_raw`.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::cell::Cell;
use std::ptr;

use tracing_core::callsite::Identifier;
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, dispatcher};

use super::fields::Fields;
use crate::{current_id, with_os_thread_locals};

thread_local! {
    /// The goroutine and the span that the filters on this thread were last asked about.
    static LAST_FILTERED: Cell<Option<(Option<u64>, Identifier)>> = const { Cell::new(None) };
}

/// Lets any number of goroutines make spans.
///
/// Without it, tracing-subscriber's registry panics once 4,096 goroutines that
/// have made a span are alive together. Wrap the whole subscriber, layers and
/// all. An entered span stays with its goroutine, with or without this.
///
/// ```
/// use tracing_subscriber::util::SubscriberInitExt;
///
/// gmp::os_thread::Subscriber::new(tracing_subscriber::fmt().finish()).init();
///
/// gmp::run(|| {
///     let _request = tracing::info_span!("request", id = 7).entered();
///     gmp::yield_now();
///     tracing::info!("still in the request, on whichever thread");
/// });
/// ```
///
/// Layers and filters see no current span while a goroutine's span is filtered,
/// made or closed. A new span's parent is given to them explicitly, and its
/// `Debug` and `Display` fields as text. So a directive such as
/// `[request]=debug` enables the debug events in a request, but not its debug
/// spans.
#[derive(Debug)]
pub struct Subscriber<S>(S);

impl<S> Subscriber<S> {
    /// Wraps `inner`.
    pub const fn new(inner: S) -> Self {
        Self(inner)
    }

    /// The wrapped subscriber.
    pub const fn get_ref(&self) -> &S {
        &self.0
    }
}

/// Whether the caller's thread-locals are other than its kernel thread's.
#[inline(never)]
fn on_private_thread_locals() -> bool {
    let address = || LAST_FILTERED.with(|cell| ptr::from_ref(cell).addr());
    address() != with_os_thread_locals(address)
}

impl<S: tracing_core::Subscriber + Sync> tracing_core::Subscriber for Subscriber<S> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        if !metadata.is_span() {
            return self.0.enabled(metadata);
        }
        let g_and_span = (current_id(), metadata.callsite());
        with_os_thread_locals(|| {
            LAST_FILTERED.set(Some(g_and_span));
            self.0.enabled(metadata)
        })
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        if !on_private_thread_locals() {
            return self.0.new_span(span);
        }
        // The entered spans are in the G's thread-locals, so the parent must be found before we
        // leave those.
        let parent = if span.is_contextual() {
            self.0.current_span().id().cloned()
        } else {
            span.parent().cloned()
        };
        let (metadata, fields) = (span.metadata(), Fields::copy(span));
        let g_and_span = (current_id(), metadata.callsite());
        with_os_thread_locals(move || {
            // A field's expression may have waited. Then the filters' results are on
            // another M, or those on this one are about another G's span.
            if LAST_FILTERED.take() != Some(g_and_span) {
                self.0.enabled(metadata);
            }
            fields.with_value_set(|values| {
                self.0.new_span(&match parent {
                    Some(parent) => Attributes::child_of(parent, metadata, values),
                    None => Attributes::new_root(metadata, values),
                })
            })
        })
    }

    fn try_close(&self, id: Id) -> bool {
        if !on_private_thread_locals() {
            return self.0.try_close(id);
        }
        // The registry closes a span's parent through the default dispatcher,
        // and the G may have one of its own.
        let default = dispatcher::get_default(Dispatch::clone);
        let is_this = |dispatch: &Dispatch| {
            let found = dispatch.downcast_ref::<Self>();
            found.is_some_and(|found| ptr::eq(found, self))
        };
        with_os_thread_locals(|| {
            if dispatcher::get_default(is_this) {
                self.0.try_close(id)
            } else {
                dispatcher::with_default(&default, || self.0.try_close(id))
            }
        })
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.0.on_register_dispatch(dispatch);
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.0.register_callsite(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.0.max_level_hint()
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.0.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.0.record_follows_from(span, follows);
    }

    fn event_enabled(&self, event: &Event<'_>) -> bool {
        self.0.event_enabled(event)
    }

    fn event(&self, event: &Event<'_>) {
        self.0.event(event);
    }

    fn enter(&self, span: &Id) {
        self.0.enter(span);
    }

    fn exit(&self, span: &Id) {
        self.0.exit(span);
    }

    fn clone_span(&self, id: &Id) -> Id {
        self.0.clone_span(id)
    }

    fn current_span(&self) -> Current {
        self.0.current_span()
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(ptr::from_ref(self).cast());
        }
        // SAFETY: what `S` returns lives as long as `S`, and so as long as we do.
        unsafe { self.0.downcast_raw(id) }
    }
}
