//! An HTTP gateway with a goroutine for each connection, whose handler calls blocking libraries that
//! have never heard of gmp. README.md says how to run it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Parser;
use gateway::{Gateway, Settings, http};
use gmp::context::Context;
use gmp::net::TcpListener;

/// Counts each request in Redis, and answers with a page from an upstream server.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Fails a request that still waits for Redis or the upstream after this many milliseconds
    #[arg(long, value_name = "MS")]
    timeout: Option<u64>,
    /// Lets the libraries block their threads, to see what interception is worth
    #[arg(long, conflicts_with = "timeout")]
    no_intercept: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    // From here on, a wait inside `redis`, `r2d2`, `ureq` or std parks the goroutine, and its thread
    // runs another. Without that the gateway still works, with a thread for each request that waits.
    if !arguments.no_intercept
        && let Err(unsupported) = gmp_intercept::enable()
    {
        eprintln!("warning: {unsupported}");
    }
    gmp::Builder::new().build()?.run(|| serve(arguments))
}

fn serve(arguments: Arguments) -> Result<()> {
    let settings = arguments.settings;
    let timeout = arguments.timeout.map(Duration::from_millis);
    let gateway = Arc::new(Gateway::connect(&settings)?);
    let listener = TcpListener::bind(settings.listen)
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    println!("listening on http://{}", listener.local_addr()?);
    loop {
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Most likely descriptors have run out: let some connections end.
                eprintln!("accept: {error}");
                gmp::sleep(Duration::from_millis(100));
                continue;
            }
        };
        let gateway = Arc::clone(&gateway);
        gmp::spawn(move || {
            stream.set_nodelay(true)?;
            let agent = gateway.agent();
            http::serve(stream, || match timeout {
                None => gateway.handle(&agent),
                // The libraries know nothing of contexts. Their reads fail at the deadline all the same.
                Some(timeout) => Context::background()
                    .with_timeout(timeout)
                    .bind(|| gateway.handle(&agent)),
            })
        });
    }
}
