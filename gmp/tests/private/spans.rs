//! The subscriber wrapper, and handing a span to a child.

use std::cell::Cell;
use std::error::Error;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use gmp::os_thread::Subscriber;
use nix::unistd::gettid;
use tracing::field::{Empty, Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Span, debug, debug_span, info, info_span};
use tracing_subscriber::filter::{EnvFilter, LevelFilter, filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use crate::support::{
    Crowd, both_ways, change_thread, crowd_size, falls_back, in_private_mode, leave, runtime,
    together,
};

/// A registry that is deaf to the runtime's own events.
fn registry() -> impl tracing::Subscriber + for<'a> LookupSpan<'a> + Send + Sync {
    Registry::default().with(filter_fn(|site| !site.target().starts_with("gmp")))
}

/// What a formatting layer has written.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn layer<S>(&self, span_events: FmtSpan) -> impl Layer<S> + use<S>
    where
        S: tracing::Subscriber + for<'a> LookupSpan<'a>,
    {
        let log = self.clone();
        let layer = tracing_subscriber::fmt::layer().with_writer(move || log.clone());
        let plain = layer.without_time().with_ansi(false).with_level(false);
        plain.with_target(false).with_span_events(span_events)
    }

    /// Checks the lines, in any order.
    #[track_caller]
    fn has_exactly(&self, expected: impl IntoIterator<Item = impl Into<String>>) {
        let text = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        let mut lines: Vec<_> = text.lines().collect();
        let mut expected: Vec<String> = expected.into_iter().map(Into::into).collect();
        lines.sort_unstable();
        expected.sort_unstable();
        let difference = lines
            .iter()
            .zip(&expected)
            .find(|(line, want)| line != want);
        assert_eq!((difference, lines.len()), (None, expected.len()));
    }
}

#[test]
fn twenty_thousand_goroutines_keep_their_spans() {
    both_ways(|| {
        let (log, count) = (Log::default(), crowd_size(20_000));
        Subscriber::new(registry().with(log.layer(FmtSpan::CLOSE))).init();
        let request = |me, gate: &crate::support::Gate| {
            let (first_thread, _outer) = (gettid(), info_span!("outer", me).entered());
            gate.wait();
            leave(first_thread);
            info_span!("inner").in_scope(|| info!(me));
        };
        runtime().run(move || Crowd::gather(count, request).release());
        log.has_exactly((0..count).flat_map(|me| {
            let ends = [
                format!("inner: me={me}"),
                "inner: close".into(),
                " close".into(),
            ];
            ends.map(|end| format!("outer{{me={me}}}:{end}"))
        }));
    });
}

/// Shows that the wrapper is needed, and will show when it no longer is.
#[test]
fn the_bare_registry_runs_out_of_threads() {
    static SERVED: AtomicUsize = AtomicUsize::new(0);
    in_private_mode(|| {
        registry().init();
        std::panic::set_hook(Box::new(|_| ()));
        let member = |_, gate: &crate::support::Gate| {
            let served = std::panic::catch_unwind(|| drop(info_span!("request"))).is_ok();
            SERVED.fetch_add(usize::from(served), SeqCst);
            gate.wait();
        };
        runtime().run(move || Crowd::gather(5_000, member).release());
        assert_eq!(SERVED.load(SeqCst), 4_096);
    });
}

#[test]
fn a_child_inherits_the_span_only_if_asked_and_keeps_it_open() {
    both_ways(|| {
        let log = Log::default();
        Subscriber::new(registry().with(log.layer(FmtSpan::CLOSE))).init();
        runtime().run(|| {
            let (parent_done, after_parent) = gmp::chan::bounded::<()>(0);
            let parent = info_span!("parent").entered();
            gmp::spawn(|| info!("unrelated")).join().unwrap();
            let child = gmp::spawn(gmp::in_current_span(move || {
                after_parent.recv().unwrap_err();
                change_thread();
                info_span!("child").in_scope(|| info!("late"));
            }));
            drop((parent, parent_done));
            child.join().unwrap();
            together(20, |_| assert!(Span::current().is_none()));
        });
        log.has_exactly([
            "unrelated",
            "parent:child: late",
            "parent:child: close",
            "parent: close",
        ]);
    });
}

#[test]
fn explicit_parents_roots_and_later_records_are_kept() {
    both_ways(|| {
        let log = Log::default();
        Subscriber::new(registry().with(log.layer(FmtSpan::NONE))).init();
        runtime().run(|| {
            let other = info_span!("other", late = Empty);
            let _current = info_span!("current").entered();
            change_thread();
            other.record("late", 1);
            info_span!(parent: &other, "child").in_scope(|| info!("a"));
            info_span!(parent: None, "root").in_scope(|| info!("b"));
        });
        log.has_exactly(["other{late=1}:child: a", "root: b"]);
        assert!(tracing::dispatcher::get_default(
            |found| found.is::<Registry>()
        ));
    });
}

/// Notes each field of a new span or an event, with the method that it came by.
#[derive(Clone, Default)]
struct Kinds(Arc<Mutex<Vec<String>>>);

impl Kinds {
    fn note(&self, field: &Field, kind: &str, value: impl fmt::Debug) {
        (self.0.lock().unwrap()).push(format!("{field} {kind} {value:?}"));
    }
}

impl<S: tracing::Subscriber> Layer<S> for Kinds {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        span.record(&mut self.clone());
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut self.clone());
    }
}

macro_rules! note_each {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.note(field, stringify!($method), value);
        }
    )*};
}

impl Visit for Kinds {
    note_each!(record_f64: f64, record_i64: i64, record_u64: u64, record_i128: i128);
    note_each!(record_u128: u128, record_bool: bool, record_str: &str, record_bytes: &[u8]);
    note_each!(record_debug: &dyn fmt::Debug);

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        let chain = std::iter::successors(Some(value), |&error| error.source());
        chain.for_each(|error| self.note(field, &error.to_string(), error));
    }
}

/// An event's fields reach a layer as they are, so they are the standard.
#[test]
fn fields_keep_their_types_and_are_formatted_in_their_goroutine() {
    thread_local!(static NUMBER: Cell<u8> = const { Cell::new(0) });

    #[derive(Debug, thiserror::Error)]
    #[error("outer")]
    struct Outer(#[source] io::Error);

    macro_rules! with_every_kind {
        ($make:ident!($($first:tt)*), $error:ident, $lazy:ident) => {
            $make!($($first)* a = 1.5, b = -2, c = 3_u8, none = Empty, d = -4_i128, e = 5_u128,
                f = true, g = "six", h = &b"7"[..], $error, i = ?Some("8"), j = %"9", ?$lazy)
        };
    }

    both_ways(|| {
        let kinds = Kinds::default();
        Subscriber::new(registry().with(kinds.clone())).init();
        runtime().run(|| {
            NUMBER.set(42);
            change_thread();
            let error: &(dyn Error + 'static) = &Outer(io::Error::other("inner"));
            let lazy = fmt::from_fn(|f| write!(f, "{} {}", NUMBER.get(), gmp::in_goroutine()));
            with_every_kind!(info_span!("span",), error, lazy);
            with_every_kind!(info!(), error, lazy);
        });
        let noted = kinds.0.lock().unwrap();
        assert_eq!(noted[..13], noted[13..]);
        assert_eq!(noted[12], "lazy record_debug 42 true");
    });
}

/// The filters rule before a span's fields are worked out, and it is made after.
#[test]
fn per_layer_filters_hold_when_a_field_moves_its_goroutine() {
    both_ways(|| {
        let (verbose, quiet) = (Log::default(), Log::default());
        let layers = registry()
            .with(verbose.layer(FmtSpan::NEW).with_filter(filter_fn(|_| true)))
            .with(quiet.layer(FmtSpan::NEW).with_filter(LevelFilter::INFO));
        Subscriber::new(layers).init();
        runtime().run(|| {
            together(20, |me| {
                let moved = || {
                    change_thread();
                    me
                };
                debug_span!("detail", me = moved());
                info_span!("request", me = moved()).in_scope(|| debug!("step"));
            })
        });
        let lines = |name, end| (0..20).map(move |me| format!("{name}{{me={me}}}: {end}"));
        quiet.has_exactly(lines("request", "new"));
        let details = lines("detail", "new").chain(lines("request", "step"));
        verbose.has_exactly(details.chain(lines("request", "new")));
    });
}

#[test]
fn a_directive_for_a_span_enables_the_events_in_it_but_not_the_spans() {
    both_ways(|| {
        let (log, filter) = (Log::default(), EnvFilter::new("info,[request{id=1}]=debug"));
        Subscriber::new(registry().with(filter).with(log.layer(FmtSpan::NONE))).init();
        let request = |id: usize| info_span!("request", id);
        // While one thread registers a callsite, tracing lets others make its span, which
        // `EnvFilter` then never matches. So register it before there are other threads.
        drop(request(0));
        runtime().run(move || {
            together(3, move |id| {
                let _request = request(id).entered();
                change_thread();
                debug!("step");
                assert_eq!(
                    debug_span!("detail").is_disabled(),
                    id != 1 || !falls_back()
                );
            })
        });
        log.has_exactly(["request{id=1}: step"]);
    });
}

#[test]
fn a_goroutines_own_default_subscriber_closes_parents_too() {
    both_ways(|| {
        let log = Log::default();
        let scoped = Subscriber::new(registry().with(log.layer(FmtSpan::CLOSE)));
        runtime().run(move || {
            let _default = scoped.set_default();
            let child = info_span!("parent").in_scope(|| info_span!("child"));
            change_thread();
            drop(child);
        });
        log.has_exactly(["parent:child: close", "parent: close"]);
    });
}
