//! Handing a `tracing` span to a child goroutine.

use tracing::Span;

/// Makes `work` run inside the `tracing` span that is current now.
///
/// A new goroutine, like a new thread, starts in no span. Wrap its closure in
/// this, for any kind of spawn. The span stays open until `work` has returned or
/// been dropped.
///
/// ```
/// tracing_subscriber::fmt().init();
///
/// gmp::run(|| {
///     let request = tracing::info_span!("request").entered();
///     let child = gmp::spawn(gmp::in_current_span(|| tracing::Span::current().id()));
///     assert_eq!(child.join().unwrap(), request.id());
/// });
/// ```
pub fn in_current_span<R>(work: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let span = Span::current();
    move || span.in_scope(work)
}
