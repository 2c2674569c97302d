//! `postgres`. Each client runs a tokio runtime of its own, which waits in `epoll_wait`.

use std::cell::RefCell;

use gmp::context::Context;
use postgres::{Client, Config, NoTls};

use crate::servers::{Server, intercepted_beside, port};
use crate::support::{CALLS, PATIENCE, assert_parks};

fn connect() -> Client {
    let mut config = Config::new();
    config.host("127.0.0.1").port(port());
    config.user("test").dbname("postgres");
    config.connect(NoTls).unwrap()
}

/// A client that holds the lock for which [`square`] waits.
fn holder() -> Client {
    let mut holder = connect();
    holder.batch_execute("SELECT pg_advisory_lock(1)").unwrap();
    holder
}

fn square(client: &mut Client, number: i32) -> i32 {
    let query = "SELECT $1::int * $1::int FROM pg_advisory_lock_shared(1)";
    client.query_one(query, &[&number]).unwrap().get(0)
}

fn waiting_queries(client: &mut Client) -> usize {
    let query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
    client.query_one(query, &[]).unwrap().get::<_, i64>(0) as usize
}

#[test]
fn queries_park_and_each_gets_its_own_answer() {
    intercepted_beside(Server::postgres, || {
        let holder = RefCell::new(holder());
        assert_parks(
            |index| assert_eq!(square(&mut connect(), index as i32), (index * index) as i32),
            || waiting_queries(&mut holder.borrow_mut()) == CALLS,
            || {
                let unlock = "SELECT pg_advisory_unlock(1)";
                holder.borrow_mut().batch_execute(unlock).unwrap();
            },
        );
    });
}

/// tokio panics at any error from `epoll_wait` but EINTR, so a context must leave that call alone.
#[test]
fn a_query_outlasts_its_context_unharmed() {
    intercepted_beside(Server::postgres, || {
        let (mut holder, mut client) = (holder(), connect());
        let context = Context::background().with_timeout(PATIENCE);
        gmp::scope(|scope| {
            let query = scope.spawn(|| context.bind(|| square(&mut client, 7)));
            while waiting_queries(&mut holder) == 0 {}
            context.wait();
            gmp::sleep(PATIENCE);
            assert!(!query.is_finished());
            drop(holder);
            assert_eq!(query.join().unwrap(), 49);
        });
    });
}
