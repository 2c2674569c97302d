//! The gateway's own work, which knows nothing of goroutines: `src/main.rs` runs it on gmp, and
//! `src/bin/gateway-threads.rs` runs it on plain threads.
//!
//! Each request counts itself in Redis, through `redis` and `r2d2`, and fetches a page from an
//! upstream server, through `ureq`. All three are ordinary blocking libraries.

pub mod http;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use redis::Commands;
use ureq::Agent;

/// A request holds one only for a round trip, so a few serve many clients.
const REDIS_CONNECTIONS: u32 = 16;
/// ureq's default is 128 KiB each way, which thousands of connections make dear.
const UREQ_BUFFER: usize = 4096;

/// Where the gateway listens, and what it talks to.
#[derive(Args, Debug)]
pub struct Settings {
    /// Where to listen; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// The Redis server, such as redis://127.0.0.1:6379
    #[arg(long)]
    pub redis: String,
    /// The page that each request fetches, such as http://127.0.0.1:8081/
    #[arg(long)]
    pub upstream: ureq::http::Uri,
    /// Who shares a `ureq::Agent`, and with it a pool of connections under a std `Mutex`
    #[arg(long, default_value = "shared", ignore_case = true)]
    pub agent: Sharing,
}

/// Who shares a [`ureq::Agent`].
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Sharing {
    /// All clients use one.
    Shared,
    /// Each client's connection has its own.
    PerConnection,
}

/// What all connections share.
#[derive(Debug)]
pub struct Gateway {
    redis: r2d2::Pool<redis::Client>,
    upstream: ureq::http::Uri,
    shared_agent: Option<Agent>,
}

impl Gateway {
    /// Connects to Redis.
    pub fn connect(settings: &Settings) -> Result<Self> {
        let no_redis = || format!("cannot use Redis at {}", settings.redis);
        let client = redis::Client::open(settings.redis.trim()).with_context(no_redis)?;
        // The pool would keep trying for 30 s before it reported a wrong address.
        client.get_connection().with_context(no_redis)?;
        let redis = r2d2::Pool::builder()
            .max_size(REDIS_CONNECTIONS)
            .test_on_check_out(false)
            .build(client)
            .with_context(no_redis)?;
        Ok(Self {
            redis,
            upstream: settings.upstream.clone(),
            shared_agent: matches!(settings.agent, Sharing::Shared).then(new_agent),
        })
    }

    /// The agent for one client's connection.
    pub fn agent(&self) -> Agent {
        self.shared_agent.clone().unwrap_or_else(new_agent)
    }

    /// Handles one request. It blocks up to three times: for a pooled connection, on Redis, and on
    /// the upstream.
    pub fn handle(&self, agent: &Agent) -> Result<String> {
        let visit: u64 = self.redis.get()?.incr("visits", 1).context("Redis")?;
        let page = agent
            .get(&self.upstream)
            .call()
            .and_then(|response| response.into_body().read_to_string())
            .context("the upstream")?;
        Ok(format!("visit {visit}: {page}"))
    }
}

fn new_agent() -> Agent {
    // By default ureq keeps only 3 idle connections to a host, and most requests would dial anew.
    Agent::config_builder()
        .max_idle_connections(usize::MAX)
        .max_idle_connections_per_host(usize::MAX)
        .input_buffer_size(UREQ_BUFFER)
        .output_buffer_size(UREQ_BUFFER)
        .proxy(None)
        .build()
        .into()
}
