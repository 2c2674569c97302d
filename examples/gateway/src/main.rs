//! An HTTP gateway with a goroutine for each connection, whose handler calls blocking libraries that
//! have never heard of gmp. README.md says how to run it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Parser;
use gateway::{Gateway, Settings, http};
use gmp::net::TcpListener;

/// Counts each request in Redis, and answers with a page from an upstream server.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    gmp::Builder::new().build()?.run(|| serve(arguments))
}

fn serve(Arguments { settings }: Arguments) -> Result<()> {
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
            http::serve(stream, || gateway.handle(&agent))
        });
    }
}
