//! The gateway example on tokio, with async libraries: `redis` with `bb8`, and hyper's client.

use std::error::Error;
use std::sync::Arc;

use http_body_util::{BodyExt, Empty};
use hyper::Uri;
use hyper::body::Bytes;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use peer_common::hello::Requests;
use redis::AsyncCommands;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
type Client = hyper_util::client::legacy::Client<HttpConnector, Empty<Bytes>>;

const REDIS_CONNECTIONS: u32 = 16;

struct Gateway {
    redis: bb8::Pool<redis::Client>,
    upstream: Uri,
    shared_client: Option<Client>,
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    // Spawned, since `block_on` alone would run it outside the workers.
    runtime.block_on(runtime.spawn(listen()))?
}

/// The value of the argument `NAME=VALUE`.
fn argument(name: &str) -> Result<String> {
    let value = |argument: String| Some(argument.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    Ok(std::env::args()
        .find_map(value)
        .ok_or(format!("{name}= is missing"))?)
}

async fn listen() -> Result<()> {
    let redis = bb8::Pool::builder()
        .max_size(REDIS_CONNECTIONS)
        .min_idle(REDIS_CONNECTIONS)
        .test_on_check_out(false)
        .build(redis::Client::open(argument("--redis")?)?);
    let gateway = Arc::new(Gateway {
        redis: redis.await?,
        upstream: argument("--upstream")?.parse()?,
        shared_client: (argument("--agent")? == "shared").then(new_client),
    });
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    // The system's largest backlog, as the other gateways ask for.
    let listener = socket.listen(i32::MAX as u32)?;
    println!("listening on http://{}", listener.local_addr()?);
    loop {
        tokio::spawn(serve(listener.accept().await?.0, Arc::clone(&gateway)));
    }
}

fn new_client() -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector)
}

/// An error closes the connection, which wrk reports.
async fn serve(mut stream: TcpStream, gateway: Arc<Gateway>) -> Result<()> {
    stream.set_nodelay(true)?;
    let client = gateway.shared_client.clone().unwrap_or_else(new_client);
    let (mut requests, mut buffer) = (Requests::default(), [0; 2048]);
    loop {
        let length = stream.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        for _ in 0..requests.count(&buffer[..length]) {
            let body = handle(&gateway, &client).await?;
            let length = body.len();
            let response = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\r\n{body}"
            );
            stream.write_all(response.as_bytes()).await?;
        }
    }
}

async fn handle(gateway: &Gateway, client: &Client) -> Result<String> {
    let visit: u64 = gateway.redis.get().await?.incr("visits", 1).await?;
    let response = client.get(gateway.upstream.clone()).await?;
    let page = response.into_body().collect().await?.to_bytes();
    Ok(format!("visit {visit}: {}", str::from_utf8(&page)?))
}
