//! The workloads `echo` and `std-pingpong`, as `gmp-bench peers` starts them.

use std::io::{Read, Write};
use std::num::NonZeroUsize;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use gmp_bench::{Outcome, Stopwatch};

const CONNECTIONS: usize = 100;
const MESSAGE_LENGTH: usize = 64;

/// Runs one workload on std's waits, and prints its readings as a line of JSON.
#[derive(Parser)]
struct Arguments {
    workload: Workload,
    /// The round trips of each client
    size: u64,
    procs: NonZeroUsize,
    /// Runs on plain threads, which PROCS does not limit
    #[arg(long, conflicts_with = "no_intercept")]
    threads: bool,
    /// Leaves gmp-intercept off, and runs `echo` on gmp::net
    #[arg(long)]
    no_intercept: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Echo,
    StdPingpong,
}

type Task = Box<dyn FnOnce() -> u64 + Send>;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let tasks = match arguments.workload {
        Workload::Echo if arguments.no_intercept => echo::<gmp::net::TcpStream>(arguments.size)?,
        Workload::Echo => echo::<std::net::TcpStream>(arguments.size)?,
        Workload::StdPingpong => pingpong(arguments.size),
    };
    let outcome = if arguments.threads {
        time(tasks, thread::spawn, thread::JoinHandle::join)
    } else {
        if !arguments.no_intercept {
            gmp_intercept::enable()?;
        }
        let runtime = gmp::Builder::new().procs(arguments.procs.get()).build()?;
        runtime.run(|| time(tasks, gmp::spawn, gmp::JoinHandle::join))
    };
    println!("{}", serde_json::to_string(&outcome)?);
    Ok(())
}

/// Runs the tasks at once. The checksum is the sum of what they return.
fn time<H>(tasks: Vec<Task>, spawn: fn(Task) -> H, join: fn(H) -> thread::Result<u64>) -> Outcome {
    let stopwatch = Stopwatch::start();
    let handles = Vec::from_iter(tasks.into_iter().map(spawn));
    let results = handles.into_iter().map(join);
    stopwatch.stop(results.map(|result| result.expect("a task failed")).sum())
}

/// A client and a server for each connection. A client returns how many echoes were right.
fn echo<S>(trips: u64) -> Result<Vec<Task>>
where
    S: From<std::net::TcpStream> + Read + Write + Send + 'static,
{
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let mut tasks = Vec::<Task>::new();
    for _ in 0..CONNECTIONS {
        let client = std::net::TcpStream::connect(listener.local_addr()?)?;
        let (server, _) = listener.accept()?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut client, mut server) = (S::from(client), S::from(server));
        tasks.push(Box::new(move || {
            let mut buffer = [0; 1024];
            loop {
                match server.read(&mut buffer).unwrap() {
                    0 => return 0,
                    length => server.write_all(&buffer[..length]).unwrap(),
                }
            }
        }));
        tasks.push(Box::new(move || {
            let is_echoed = |&trip: &u64| {
                let (sent, mut received) = ([trip as u8; MESSAGE_LENGTH], [0; MESSAGE_LENGTH]);
                client.write_all(&sent).unwrap();
                client.read_exact(&mut received).unwrap();
                received == sent
            };
            (0..trips).filter(is_echoed).count() as u64
        }));
    }
    Ok(tasks)
}

/// One task passes a count to another, which adds 1 and passes it back.
fn pingpong(trips: u64) -> Vec<Task> {
    let ((ping, pings), (pong, pongs)) = (mpsc::channel::<u64>(), mpsc::channel());
    let asks = move || {
        (0..trips).fold(0, |count, _| {
            ping.send(count).unwrap();
            pongs.recv().unwrap()
        })
    };
    let answers = move || {
        pings.iter().for_each(|count| pong.send(count + 1).unwrap());
        0
    };
    vec![Box::new(asks), Box::new(answers)]
}
