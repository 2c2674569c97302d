//! A chat server with timeouts and a graceful shutdown. Try it with `nc 127.0.0.1 7000`:
//!
//! ```sh
//! cargo run -p gmp --example chat -- 127.0.0.1:7000
//! ```
//!
//! Each guest has a goroutine that reads and one that writes, and one more owns the room. SIGINT or
//! SIGTERM cancels a context: the server stops accepting, says goodbye, and joins them all.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use gmp::chan::{Receiver, Sender, bounded};
use gmp::context::{Canceller, Context};
use gmp::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UnixStream};
use signal_hook::consts::{SIGINT, SIGTERM};

const LONGEST_LINE: usize = 1024;
/// How many lines a guest may fall behind, and how long the room then waits before it drops them.
const OUTBOX: usize = 256;
const ROOM_PATIENCE: Duration = Duration::from_secs(1);
/// How long a guest who is leaving has to take the last lines and hang up.
const GRACE: Duration = Duration::from_secs(5);

/// Passes each line of each guest on to all the others.
#[derive(Parser)]
struct Arguments {
    /// Where to listen.
    #[arg(default_value = "127.0.0.1:7000")]
    address: SocketAddr,
    /// The seconds that a guest may stay silent.
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    idle: u32,
}

type Line = Arc<str>;

/// Dropping it ends the guest's visit.
struct Seat {
    outbox: Sender<Line>,
    _canceller: Canceller,
}

enum Event {
    Joined(Seat),
    Said(String),
    Left(&'static str),
}

/// Owns the seats, so it needs no lock. It ends with its last sender.
fn host_room(events: Receiver<(u64, Event)>) {
    let mut seats = BTreeMap::new();
    for (guest, event) in events {
        let news = match event {
            Event::Joined(seat) => {
                let _ = seat
                    .outbox
                    .try_send(format!("welcome, guest {guest}\n").into());
                seats.insert(guest, seat);
                format!("guest {guest} joined\n")
            }
            Event::Said(text) => format!("guest {guest}: {text}\n"),
            Event::Left(why) => {
                if let Some(seat) = seats.remove(&guest) {
                    let _ = seat.outbox.try_send(format!("goodbye: {why}\n").into());
                }
                format!("guest {guest} left: {why}\n")
            }
        };
        let news = Line::from(news);
        seats.retain(|&other, seat| {
            other == guest
                || seat
                    .outbox
                    .send_timeout(news.clone(), ROOM_PATIENCE)
                    .is_ok()
        });
    }
}

/// Hands each line of the guest's to `say`, and returns why there are no more.
fn hear(stream: &TcpStream, visit: &Context, idle: Duration, say: impl Fn(String)) -> &'static str {
    let mut reader = BufReader::new(stream.with_context(visit));
    loop {
        // A deadline, not a timeout, so that a trickle of bytes does not count as talk.
        stream.set_read_deadline(Some(gmp::time::now() + idle));
        let mut line = Vec::new();
        match (reader.by_ref().take(LONGEST_LINE as u64)).read_until(b'\n', &mut line) {
            Ok(0) => return "hung up",
            Ok(LONGEST_LINE) if !line.ends_with(b"\n") => return "the line is too long",
            // Control characters would drive the others' terminals.
            Ok(_) => say(String::from_utf8_lossy(&line).replace(char::is_control, "")),
            Err(error) if error.kind() == ErrorKind::TimedOut => return "silent for too long",
            Err(_) => return "disconnected",
        }
    }
}

fn attend(stream: TcpStream, tell: impl Fn(Event), server: &Context, idle: Duration) {
    let (visit, _canceller) = server.with_cancel();
    let (outbox, lines) = bounded::<Line>(OUTBOX);
    gmp::scope(|scope| {
        scope.spawn(|| {
            let _ = lines
                .into_iter()
                .try_for_each(|line| (&stream).write_all(line.as_bytes()));
            let _ = stream.shutdown(Shutdown::Write);
        });
        tell(Event::Joined(Seat { outbox, _canceller }));
        let why = hear(&stream, &visit, idle, |text| tell(Event::Said(text)));
        // It also reaches the writer, should that be stuck on a guest who does not read.
        stream.set_deadline(Some(gmp::time::now() + GRACE));
        let is_closing = server.check().is_err();
        tell(Event::Left(if is_closing { "closing time" } else { why }));
    });
    // To close with input unread would reset the connection, and could lose the goodbye.
    let _ = io::copy(&mut &stream, &mut io::sink());
}

/// Returns once `server` has ended and every guest is gone.
fn serve(listener: TcpListener, server: &Context, idle: Duration) {
    gmp::scope(|scope| {
        let (room, events) = bounded(0);
        scope.spawn(|| host_room(events));
        for guest in 1.. {
            match listener.with_context(server).accept() {
                Ok((stream, _)) => {
                    let room = room.clone();
                    let tell = move |event| room.send((guest, event)).expect("the room is open");
                    scope.spawn(move || attend(stream, tell, server, idle));
                }
                Err(_) if server.check().is_err() => break,
                Err(error) => {
                    // Most likely descriptors have run out: let some guests leave.
                    eprintln!("accept: {error}");
                    let _ = server.sleep(Duration::from_millis(100));
                }
            }
        }
        drop(listener);
    });
}

/// Go's `signal.NotifyContext`. The handler writes a byte, for which a goroutine waits.
fn until_signal() -> io::Result<Context> {
    let (mut signals, handler_end) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, handler_end.try_clone()?)?;
    }
    let (context, canceller) = Context::background().with_cancel();
    gmp::spawn(move || signals.read_exact(&mut [0]).map(|()| canceller.cancel()));
    Ok(context)
}

fn main() -> io::Result<()> {
    let Arguments { address, idle } = Arguments::parse();
    gmp::run(move || {
        let (server, listener) = (until_signal()?, TcpListener::bind(address)?);
        println!("listening on {}", listener.local_addr()?);
        serve(listener, &server, Duration::from_secs(idle.into()));
        println!("all guests have left");
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn start(server: Context, idle: Duration) -> (SocketAddr, gmp::JoinHandle<()>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        (address, gmp::spawn(move || serve(listener, &server, idle)))
    }

    struct Guest(BufReader<TcpStream>);

    impl Guest {
        fn join(address: SocketAddr) -> Self {
            let stream = TcpStream::connect(address).unwrap();
            stream.set_deadline(Some(gmp::time::now() + PATIENCE));
            let mut guest = Guest(BufReader::new(stream));
            assert!(guest.next_line().starts_with("welcome, guest "));
            guest
        }

        fn say(&self, text: &str) {
            self.0.get_ref().write_all(text.as_bytes()).unwrap();
        }

        fn next_line(&mut self) -> String {
            self.0.by_ref().lines().next().unwrap().unwrap()
        }

        fn rest(self) -> String {
            io::read_to_string(self.0).unwrap()
        }
    }

    #[test]
    fn guests_talk_until_a_signal_sends_them_home() {
        gmp::run(|| {
            let (address, server) = start(until_signal().unwrap(), PATIENCE);
            let [mut first, mut second, third] = [(); 3].map(|()| Guest::join(address));
            assert_eq!(first.next_line(), "guest 2 joined");
            first.say("hello\x1b[2J\r\n");
            third.say(&"a".repeat(LONGEST_LINE));
            assert!(third.rest().ends_with("goodbye: the line is too long\n"));
            let mut heard = [(); 3].map(|()| second.next_line());
            heard.sort();
            let left = "guest 3 left: the line is too long";
            assert_eq!(heard, ["guest 1: hello[2J", "guest 3 joined", left]);

            signal_hook::low_level::raise(SIGTERM).unwrap();
            for guest in [first, second] {
                assert!(guest.rest().ends_with("goodbye: closing time\n"));
            }
            server.join().unwrap();
        });
    }

    #[test]
    fn a_silent_guest_is_sent_away() {
        gmp::testing::run(|| {
            let (open, closer) = Context::background().with_cancel();
            let (address, server) = start(open, PATIENCE / 2);
            let farewell = Guest::join(address).rest();
            assert_eq!(farewell, "goodbye: silent for too long\n");
            closer.cancel();
            server.join().unwrap();
        });
    }

    #[test]
    fn a_guest_who_does_not_read_is_dropped_and_the_talk_goes_on() {
        gmp::run(|| {
            let (address, _) = start(Context::background(), PATIENCE);
            let [_deaf, mut talker] = [(); 2].map(|()| Guest::join(address));
            let mut mouth = talker.0.get_ref().try_clone().unwrap();
            let line = "a".repeat(LONGEST_LINE - 1) + "\n";
            gmp::spawn(move || while mouth.write_all(line.as_bytes()).is_ok() {});
            assert_eq!(talker.next_line(), "guest 1 left: disconnected");
        });
    }
}
