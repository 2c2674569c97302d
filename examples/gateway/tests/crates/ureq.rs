//! `ureq`, against a server on std's sockets in the same runtime.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use ureq::{Agent, Error};

use crate::support::{
    CALLS, Ended, Gate, PATIENCE, assert_contexts_end, assert_parks, intercepted, serve,
};

/// Answers each request with its path, once the gate is open.
pub(crate) fn answer(stream: TcpStream, gate: &Gate) {
    let mut path = None;
    for line in BufReader::new(&stream).lines().map_while(Result::ok) {
        if line.is_empty() {
            gate.pass();
            let path: String = path.take().unwrap();
            let length = path.len();
            let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{path}");
            (&stream).write_all(response.as_bytes()).unwrap();
        } else if path.is_none() {
            path = line.split(' ').nth(1).map(str::to_owned);
        }
    }
}

fn agent() -> Agent {
    Agent::config_builder().proxy(None).build().into()
}

fn get(agent: &Agent, url: &str) -> Result<String, Error> {
    agent.get(url).call()?.into_body().read_to_string()
}

#[test]
fn requests_on_one_agent_park_and_each_gets_its_own_answer() {
    intercepted(&[], || {
        let ((server, gate), agent) = (serve(answer), agent());
        assert_parks(
            |index| {
                // The second request may find a connection in the agent's pool.
                for path in [format!("/{index}"), format!("/{index}/again")] {
                    assert_eq!(
                        get(&agent, &format!("http://{server}{path}")).unwrap(),
                        path
                    );
                }
            },
            || gate.arrivals() == CALLS,
            || gate.open(),
        );
    });
}

#[test]
fn its_own_timeout_still_ends_a_request() {
    intercepted(&[], || {
        let (server, _gate) = serve(answer);
        let config = Agent::config_builder().proxy(None);
        let agent = config.timeout_recv_response(Some(PATIENCE)).build().into();
        let start = Instant::now();
        let error = get(&agent, &format!("http://{server}/")).unwrap_err();
        assert!(matches!(error, Error::Timeout(_)), "{error:?}");
        assert!(start.elapsed() >= PATIENCE);
    });
}

#[test]
fn a_context_ends_a_request() {
    intercepted(&[], || {
        let (server, _gate) = serve(answer);
        assert_contexts_end(agent, |agent| {
            match get(&agent, &format!("http://{server}/")).unwrap_err() {
                Error::Timeout(_) => Ended::TimedOut,
                error => Ended::from_io(&error.into_io()),
            }
        });
    });
}
