//! Serves a runtime's metrics to Prometheus, through the `metrics` crate.
//!
//! With no argument it scrapes itself once on loopback, prints the page and exits. To keep serving:
//! `cargo run --release -p gmp --example prometheus -- 127.0.0.1:9000`.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use clap::Parser;
use gmp::diag::{Diagnostics, Histogram, Inspector, Metrics};
use metrics::{counter, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// Answers every request with the metrics of a runtime that has a few goroutines.
#[derive(Parser)]
struct Arguments {
    /// Where to keep serving. Without it, the server scrapes itself and exits.
    address: Option<SocketAddr>,
}

fn publish(now: &Metrics) {
    for (state, count) in [
        ("runnable", now.goroutines.runnable),
        ("running", now.goroutines.running),
        ("waiting", now.goroutines.waiting),
        ("syscall", now.goroutines.in_syscall),
    ] {
        gauge!("gmp_goroutines", "state" => state).set(count as f64);
    }
    gauge!("gmp_queue_length", "queue" => "global").set(now.global_queue as f64);
    for p in &now.processors {
        gauge!("gmp_queue_length", "queue" => format!("P{}", p.id)).set(p.queue as f64);
    }
    gauge!("gmp_policy_info", "policy" => now.policy.to_string()).set(1);
    gauge!("gmp_procs").set(now.processors.len() as f64);
    gauge!("gmp_cpus").set(now.cpus as f64);
    gauge!("gmp_threads").set(now.threads.len() as f64);
    gauge!("gmp_slots").set(now.slots as f64);
    counter!("gmp_steals_total").absolute(now.counters.steals);
    counter!("gmp_hand_offs_total").absolute(now.counters.hand_offs);
    for (step, count) in [
        ("ask", now.counters.asks),
        ("retake", now.counters.retakes),
        ("suspend", now.counters.suspensions),
    ] {
        counter!("gmp_preemptions_total", "step" => step).absolute(count);
    }
    publish_latency(&now.latency);
}

/// As the series that `histogram_quantile` reads, since `histogram!` takes one sample at a time.
fn publish_latency(latency: &Histogram) {
    let mut so_far = 0;
    for (end, count) in latency.buckets() {
        so_far += count;
        let end = end.as_secs_f64().to_string();
        counter!("gmp_latency_seconds_bucket", "le" => end).absolute(so_far);
    }
    counter!("gmp_latency_seconds_bucket", "le" => "+Inf").absolute(so_far);
    counter!("gmp_latency_seconds_count").absolute(so_far);
    gauge!("gmp_latency_seconds_sum").set(latency.sum().as_secs_f64());
}

fn answer(mut scraper: &TcpStream, runtime: &Inspector, page: &PrometheusHandle) -> io::Result<()> {
    scraper.set_read_timeout(Some(Duration::from_secs(5)))?;
    for line in BufReader::new(io::Read::take(scraper, 8192)).lines() {
        if line?.is_empty() {
            break;
        }
    }
    runtime.metrics().inspect(publish);
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nConnection: close";
    scraper.write_all(format!("{head}\r\n\r\n{}", page.render()).as_bytes())
}

/// On a plain thread, so that it answers while the runtime is overloaded.
fn serve(listener: &TcpListener, runtime: &Inspector, page: &PrometheusHandle) {
    gmp::diag::ignore_this_thread();
    for scraper in listener.incoming() {
        if let Err(error) = scraper.and_then(|scraper| answer(&scraper, runtime, page)) {
            eprintln!("scrape: {error}");
        }
    }
}

/// Returns the page that it scraped, or serves for ever.
fn run(address: Option<SocketAddr>) -> Result<String, Box<dyn Error>> {
    let builder = gmp::Builder::new().diagnostics(Diagnostics::new().latency(true));
    let runtime = builder.build()?;
    runtime.run(|| (0..3).for_each(|_| gmp::blocking(|| {})));
    for _ in 0..10 {
        runtime.spawn(|| {
            loop {
                gmp::sleep(Duration::from_millis(10));
            }
        });
    }

    let (inspector, page) = (
        runtime.inspector(),
        PrometheusBuilder::new().install_recorder()?,
    );
    let listener = TcpListener::bind(address.unwrap_or(([127, 0, 0, 1], 0).into()))?;
    let bound = listener.local_addr()?;
    let server = thread::spawn(move || serve(&listener, &inspector, &page));
    if address.is_some() {
        println!("serving http://{bound}/metrics");
        server.join().expect("the server does not panic");
    }
    let mut scraper = TcpStream::connect(bound)?;
    scraper.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
    Ok(io::read_to_string(scraper)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    print!("{}", run(Arguments::parse().address)?);
    Ok(())
}

#[test]
fn a_scrape_shows_what_the_runtime_did() {
    let page = run(None).unwrap();
    let sum_of = |prefix: &str| -> f64 {
        let series = page.lines().filter(|line| line.starts_with(prefix));
        (series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())).sum()
    };
    assert!(sum_of("gmp_goroutines{") >= 10.0, "{page}");
    assert_eq!(sum_of("gmp_hand_offs_total"), 3.0, "{page}");
    assert!(
        sum_of("gmp_latency_seconds_bucket{le=\"+Inf\"}") >= 1.0,
        "{page}"
    );
}
