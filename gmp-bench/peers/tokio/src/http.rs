//! A keep-alive server.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use peer_common::Outcome;
use peer_common::hello::{RESPONSE, Requests, await_load};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

static SERVED: AtomicU64 = AtomicU64::new(0);

pub fn serve(runtime: &tokio::runtime::Runtime) -> Outcome {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    await_load(address, &SERVED).unwrap()
}

async fn answer(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut requests = Requests::default();
    let mut buffer = [0; 1024];
    loop {
        let length = stream.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        for _ in 0..requests.count(&buffer[..length]) {
            SERVED.fetch_add(1, Relaxed);
            stream.write_all(RESPONSE).await?;
        }
    }
}
