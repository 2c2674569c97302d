//! A slow server for the gateway to call.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use gateway::http;
use gmp::net::TcpListener;

/// Answers every request with a greeting, after a delay.
#[derive(Parser)]
struct Arguments {
    /// Where to listen; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// How long each answer takes, in milliseconds
    #[arg(long, default_value = "20")]
    delay: u64,
}

fn main() -> Result<()> {
    let Arguments { listen, delay } = Arguments::parse();
    // One P is enough, and leaves the other cores to the gateway.
    gmp::Builder::new().procs(1).build()?.run(move || {
        let listener =
            TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        println!("listening on http://{}", listener.local_addr()?);
        loop {
            let (stream, _) = listener.accept()?;
            gmp::spawn(move || {
                stream.set_nodelay(true)?;
                http::serve(stream, || {
                    gmp::sleep(Duration::from_millis(delay));
                    Ok("Hello from upstream\n".to_owned())
                })
            });
        }
    })
}
