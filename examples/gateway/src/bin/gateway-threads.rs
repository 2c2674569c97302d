//! The gateway's twin, with a plain thread for each connection. It links nothing of gmp.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use gateway::{Gateway, Settings, http};
use socket2::SockRef;

/// The gateway, on plain threads.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

fn main() -> Result<()> {
    let Arguments { settings } = Arguments::parse();
    let gateway = Arc::new(Gateway::connect(&settings)?);
    let listener = TcpListener::bind(settings.listen)
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    // The system's largest backlog, as gmp and Go ask for. std's is too short for a burst of clients.
    SockRef::from(&listener).listen(i32::MAX)?;
    println!("listening on http://{}", listener.local_addr()?);
    loop {
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            Err(error) => {
                eprintln!("accept: {error}");
                thread::sleep(Duration::from_millis(100));
                continue;
            }
        };
        let gateway = Arc::clone(&gateway);
        thread::spawn(move || {
            stream.set_nodelay(true)?;
            let agent = gateway.agent();
            http::serve(stream, || gateway.handle(&agent))
        });
    }
}
