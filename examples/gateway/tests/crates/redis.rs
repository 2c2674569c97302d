//! `redis`, with `r2d2` for a pool. BLPOP waits until somebody pushes to its list.

use std::io;
use std::sync::Mutex;

use r2d2::Pool;
use redis::{Client, Commands, Connection, InfoDict};

use crate::servers::{Server, intercepted_beside, port};
use crate::support::{CALLS, Ended, assert_contexts_end, assert_parks};

const FOREVER: f64 = 0.0;

fn client() -> Client {
    Client::open(("127.0.0.1", port())).unwrap()
}

fn connect() -> Connection {
    client().get_connection().unwrap()
}

fn pool(size: usize) -> Pool<Client> {
    Pool::builder()
        .max_size(size as u32)
        .build(client())
        .unwrap()
}

fn pop(pool: &Pool<Client>, list: &str) -> usize {
    let (_, value): (String, usize) = pool.get().unwrap().blpop(list, FOREVER).unwrap();
    value
}

fn blocked_clients(connection: &mut Connection) -> usize {
    let info: InfoDict = redis::cmd("INFO").arg("clients").query(connection).unwrap();
    info.get("blocked_clients").unwrap()
}

#[test]
fn commands_park_and_each_gets_its_own_answer() {
    intercepted_beside(Server::redis, || {
        let (pool, mut observer, mut pusher) = (pool(CALLS), connect(), connect());
        assert_parks(
            |index| assert_eq!(pop(&pool, &format!("list {index}")), index * index),
            || blocked_clients(&mut observer) == CALLS,
            || {
                for index in 0..CALLS {
                    let () = pusher
                        .rpush(format!("list {index}"), index * index)
                        .unwrap();
                }
            },
        );
    });
}

#[test]
fn waiting_for_a_pooled_connection_parks() {
    intercepted_beside(Server::redis, || {
        let (pool, mut observer, mut pusher) = (pool(2), connect(), connect());
        let (pushed, popped) = (Vec::from_iter(0..CALLS), Mutex::new(Vec::new()));
        assert_parks(
            |_| {
                let value = pop(&pool, "list");
                popped.lock().unwrap().push(value);
            },
            || blocked_clients(&mut observer) == 2,
            || pusher.rpush("list", &pushed).unwrap(),
        );
        let mut popped = popped.into_inner().unwrap();
        popped.sort();
        assert_eq!(popped, pushed);
    });
}

#[test]
fn a_value_larger_than_the_sockets_buffers_comes_back_whole() {
    intercepted_beside(Server::redis, || {
        let (mut connection, value) = (connect(), "0123456789".repeat(800_000));
        let () = connection.set("large", &value).unwrap();
        assert!(connection.get::<_, String>("large").unwrap() == value);
    });
}

#[test]
fn a_context_ends_a_command() {
    intercepted_beside(Server::redis, || {
        assert_contexts_end(connect, |mut connection| {
            let error = connection.blpop::<_, ()>("empty", FOREVER).unwrap_err();
            // It keeps the `io::Error` to itself, and shows only its text.
            let mut causes = [libc::ETIMEDOUT, libc::ECANCELED]
                .map(io::Error::from_raw_os_error)
                .into_iter();
            let cause = causes.find(|cause| cause.to_string() == error.to_string());
            Ended::from_io(&cause.unwrap_or_else(|| panic!("{error:?}")))
        });
    });
}

#[test]
fn a_cancelled_request_does_not_empty_the_pool() {
    intercepted_beside(Server::redis, || {
        let connections_made = || {
            let info: InfoDict = redis::cmd("INFO")
                .arg("stats")
                .query(&mut connect())
                .unwrap();
            info.get::<usize>("total_connections_received").unwrap()
        };
        let (pool, before) = (pool(CALLS), connections_made());
        let (cancelled, _) = gmp::context::Context::background().with_cancel();
        cancelled.bind(|| pool.get()).unwrap();
        assert!(connections_made() - before < CALLS / 2);
    });
}
