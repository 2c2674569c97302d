//! A copy of a span's fields that may go to other thread-locals.
//!
//! The fields themselves may not. They need not be `Send`, and a `Debug` impl is
//! user code: run on the kernel thread's thread-locals, it could keep something
//! of that thread's in a value that then moves on with its goroutine.

use std::error::Error;
use std::fmt::{self, Write};

use tracing_core::Metadata;
use tracing_core::field::{Field, Value, ValueSet, Visit, display};
use tracing_core::span::Attributes;

pub(super) struct Fields {
    metadata: &'static Metadata<'static>,
    /// In the order of the metadata's fields.
    values: Vec<Option<Box<dyn Value + Send>>>,
}

impl Fields {
    pub(super) fn copy(span: &Attributes<'_>) -> Self {
        let metadata = span.metadata();
        let values = metadata.fields().iter().map(|_| None).collect();
        let mut fields = Self { metadata, values };
        span.record(&mut fields);
        fields
    }

    /// Calls `work` with the copy in the form that a subscriber takes.
    pub(super) fn with_value_set<R>(&self, work: impl FnOnce(&ValueSet<'_>) -> R) -> R {
        let values = self.values.iter();
        let values: Vec<_> = values.map(|v| Some(v.as_deref()? as &dyn Value)).collect();
        // Hidden from tracing's docs, but its macros expand to this call, and
        // there is no other way to make a `ValueSet`.
        work(&self.metadata.fields().value_set_all(&values))
    }

    fn keep(&mut self, field: &Field, value: impl Value + Send + 'static) {
        if let Some(place) = self.values.get_mut(field.index()) {
            *place = Some(Box::new(value));
        }
    }
}

impl Visit for Fields {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.keep(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.keep(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.keep(field, value);
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.keep(field, value);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.keep(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.keep(field, value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.keep(field, value.to_owned());
    }

    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.keep(field, Box::<[u8]>::from(value));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.keep(field, ErrorText::copy(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.keep(field, display(text(format_args!("{value:?}"))));
    }
}

/// Unlike `format!`, does not panic if a value fails to format.
fn text(arguments: fmt::Arguments<'_>) -> String {
    let mut text = String::new();
    let _ = text.write_fmt(arguments);
    text
}

/// What an error and its sources have to say.
struct ErrorText {
    display: String,
    debug: String,
    source: Option<Box<dyn Error + Send>>,
}

impl ErrorText {
    fn copy(error: &(dyn Error + 'static)) -> Box<dyn Error + Send> {
        Box::new(Self {
            display: text(format_args!("{error}")),
            debug: text(format_args!("{error:?}")),
            source: error.source().map(Self::copy),
        })
    }
}

impl fmt::Display for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display)
    }
}

impl fmt::Debug for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.debug)
    }
}

impl Error for ErrorText {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
