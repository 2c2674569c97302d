//! Reading a number from a line that a program printed.
//!
//! wrk prints `850.00us` in one run and `1.20ms` in the next, and Rust prints a `Duration` likewise. So
//! a unit that follows the number is read with it, and the value is converted to one unit of its kind.

use std::sync::LazyLock;

use regex::Regex;

/// A number, and the unit that it has been converted to, if it had one that is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quantity {
    pub(super) value: f64,
    pub(super) unit: Option<&'static str>,
}

/// Digits may be grouped in threes. A unit of time or size may come after a space, but one letter
/// other than `s` only straight after the number, since it could be another word.
static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"[-+]?(?:(?:[0-9]{1,3}(?:[,_][0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?";
    Regex::new(&format!(r"^({number})(?:( ?)([a-zA-Zµμ]+))?")).expect("the pattern is valid")
});

/// What the tables call a pattern's number: the name of its group, or else the pattern.
pub(super) fn name(pattern: &Regex) -> &str {
    let group = pattern.capture_names().flatten().next();
    group.unwrap_or(pattern.as_str().trim_end_matches([':', '=']))
}

/// The number in the pattern's first group or, if it has none, the one straight after its match.
pub(super) fn find(pattern: &Regex, line: &str) -> Option<Quantity> {
    let is_part_of_a_word = |c: char| c.is_alphanumeric() || c == '.';
    let read = |found: regex::Captures<'_>| {
        if let Some(group) = found.iter().skip(1).flatten().next() {
            return quantity(line[group.start()..].trim_start());
        }
        let label = found.get_match();
        let (before, after) = (&line[..label.start()], &line[label.end()..]);
        // `p99` is not the label of `p999: 5` or `p99.9: 5`, nor `99%` that of `99.99% 5`.
        let is_cut = |left: &str, right: &str| {
            left.ends_with(is_part_of_a_word) && right.starts_with(is_part_of_a_word)
        };
        if is_cut(before, label.as_str()) || is_cut(label.as_str(), after) {
            return None;
        }
        quantity(after.trim_start_matches(|c: char| c.is_whitespace() || ":=\"'".contains(c)))
    };
    pattern.captures_iter(line).filter_map(read).last()
}

/// The number at the start of `text`.
fn quantity(text: &str) -> Option<Quantity> {
    let found = QUANTITY.captures(text)?;
    let number: f64 = found[1].replace([',', '_'], "").parse().ok()?;
    let word = found.get(3).map_or("", |word| word.as_str());
    let is_attached = found.get(2).is_none_or(|space| space.is_empty());
    let (scale, unit) = match word {
        "ns" | "nsec" | "nanoseconds" => (1e-6, Some("ms")),
        "us" | "µs" | "μs" | "usec" | "microseconds" => (1e-3, Some("ms")),
        "ms" | "msec" | "milliseconds" => (1.0, Some("ms")),
        "s" | "sec" | "secs" | "second" | "seconds" => (1e3, Some("ms")),
        "min" | "minutes" => (60e3, Some("ms")),
        "m" if is_attached => (60e3, Some("ms")),
        "h" if is_attached => (3600e3, Some("ms")),
        // wrk counts in 1,024s, and writes KB.
        "B" | "bytes" => (1.0 / 1024.0 / 1024.0, Some("MiB")),
        "kB" | "KB" | "KiB" => (1.0 / 1024.0, Some("MiB")),
        "MB" | "MiB" => (1.0, Some("MiB")),
        "GB" | "GiB" => (1024.0, Some("MiB")),
        "k" | "K" if is_attached => (1e3, None),
        "M" if is_attached => (1e6, None),
        "G" if is_attached => (1e9, None),
        _ => (1.0, None),
    };
    // Go and the shell's `time` write a minute and a half as `1m30s`.
    let rest = matches!(word, "h" | "m").then(|| quantity(&text[found[0].len()..]));
    let rest = rest.flatten().filter(|rest| rest.unit == unit);
    let value = number * scale + rest.map_or(0.0, |rest| rest.value);
    Some(Quantity { value, unit })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pattern: &str, line: &str) -> Option<(f64, Option<&'static str>)> {
        find(&Regex::new(pattern).unwrap(), line).map(|found| (found.value, found.unit))
    }

    #[test]
    fn the_number_follows_the_label_or_is_the_group() {
        for (pattern, line, value) in [
            ("Requests/sec", "Requests/sec:  11802.35", 11802.35),
            ("Req/Sec", "    Req/Sec    11.5k   1.20k", 11500.0),
            ("rate", r#"{"p50": 3, "rate": 1.5e3}"#, 1500.0),
            ("rows=", "rows=1,234,567 more", 1_234_567.0),
            ("p99", "p999=9 p99=2 p99.9=7", 2.0),
            (r"(\S+) requests in", "  23604 requests in 2.00s", 23604.0),
            ("left", "left: 5 m", 5.0),
            ("drift", "drift -2", -2.0),
        ] {
            assert_eq!(read(pattern, line), Some((value, None)), "{line}");
        }
        for (pattern, line) in [
            ("99%", "Latency 20.1ms 3.2ms 50ms 89.99%"),
            ("99%", "99.99%  80ms"),
            ("rate", "rate: unknown, after 3 tries"),
            ("rate", "generate 3"),
        ] {
            assert_eq!(read(pattern, line), None, "{line}");
        }
    }

    #[test]
    fn units_of_one_kind_become_one() {
        for (text, value, unit) in [
            ("500.00us", 0.5, "ms"),
            ("500µs", 0.5, "ms"),
            ("1.25ms", 1.25, "ms"),
            ("2 s", 2000.0, "ms"),
            ("1m30.5s", 90_500.0, "ms"),
            ("512.00KB", 0.5, "MiB"),
            ("1.5 GiB", 1536.0, "MiB"),
        ] {
            let found = read("99%", &format!("     99%  {text}"));
            assert_eq!(found, Some((value, Some(unit))), "{text}");
        }
        assert_eq!(
            read(r"took ([\d.]+)", "took 2s"),
            Some((2000.0, Some("ms")))
        );
    }
}
