//! `ab` and `sweep` on a program. Where a verdict is checked, a script prints set figures, so that a
//! loaded machine cannot change it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use gmp::policy::{GlobalFifo, Go, register_with};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::command::{assert_has, assert_refused, bench, stdout_of};

/// For a script: a short program on gmp, which takes its policy from the environment.
const RUN: &str = r#""$BENCH" run pingpong --size 100"#;

/// For a script: this file's [`program`], in one of its roles.
fn role(name: &str) -> String {
    format!(r#"ROLE={name} "$TESTS" --exact program::program --ignored --nocapture"#)
}

#[test]
#[ignore = "it is the program that the other tests compare policies on"]
fn program() {
    let Ok(role) = env::var("ROLE") else { return };
    let yield_often = || (0..500).for_each(|_| gmp::yield_now());
    match &*role {
        "registers" => {
            register_with("mine", |keys| {
                println!("\nbatch: {}", keys.get::<u32>("batch")?.unwrap_or(4));
                Ok(Go::new())
            });
            gmp::run(|| ());
        }
        "exits" => gmp::run(move || {
            yield_often();
            // Until the file has the counts, which no shutdown will write.
            let counted = |line: &str| {
                let takes = line
                    .split('\t')
                    .find_map(|it| it.strip_prefix("global_takes="));
                takes.is_some_and(|takes| takes.parse().is_ok_and(|takes: u32| takes >= 500))
            };
            let path = env::var("GMP_STATUS").unwrap();
            while !fs::read_to_string(&path).unwrap().lines().any(counted) {
                gmp::sleep(Duration::from_millis(5));
            }
            std::process::exit(0)
        }),
        "three-runtimes" => {
            let fixed = gmp::Builder::new().policy(GlobalFifo::new()).build();
            fixed.unwrap().run(yield_often);
            gmp::run(yield_often);
            gmp::run(yield_often);
        }
        "server" => gmp::run(move || {
            let port = env::var("SERVER_PORT").map_or(0, |port| port.parse().unwrap());
            let listener = gmp::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
            (0..20).for_each(|_| yield_often());
            println!("\nListening on {}", listener.local_addr().unwrap());
            loop {
                let (mut stream, _) = listener.accept().unwrap();
                yield_often();
                // A check for readiness hangs up at once.
                let _ = write!(stream, "{}", env::var("GMP_POLICY").unwrap());
            }
        }),
        "load" => {
            assert!(env::var_os("GMP_STATUS").is_none());
            let (address, mut policy) = (env::var("ADDRESS").unwrap(), String::new());
            let mut stream = TcpStream::connect(address).unwrap();
            stream.read_to_string(&mut policy).unwrap();
            let (rate, tail) = if policy == "go" {
                ("1.0k", "500us")
            } else {
                ("2,000", "1.5ms")
            };
            println!("\nRequests/sec: {rate}\n  99%  {tail}");
        }
        _ => panic!("there is no role {role}"),
    }
}

/// Eight rounds of `script`. The arguments are separated by `;`.
fn compare(arguments: &str, script: &str) -> Command {
    let mut command = bench(&Vec::from_iter(arguments.split(';')));
    if !arguments.contains("--budget") {
        command.args(["--rounds", "8"]);
    }
    command.args(["--", "sh", "-c", script]);
    command.env("BENCH", env!("CARGO_BIN_EXE_gmp-bench"));
    command.env("RUST_BACKTRACE", "1");
    command.env("TESTS", env::current_exe().unwrap());
    command
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command)).unwrap()
}

/// The unit, the ratio and the verdict of each row.
fn verdicts(result: &Value) -> Value {
    let rows = result["rows"].as_array().unwrap().iter();
    Value::from_iter(rows.map(|row| json!([row["unit"], row["ratio"], row["verdict"]])))
}

#[track_caller]
fn assert_fails(command: &mut Command, causes: &[&str]) {
    let output = command.output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), causes);
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout.is_empty(), "there must be no verdict");
}

#[track_caller]
fn assert_all_gone(file_of_pids: &Path) {
    let pids = fs::read_to_string(file_of_pids).unwrap();
    assert!(!pids.is_empty());
    for pid in pids.split_whitespace() {
        let alive = kill(Pid::from_raw(pid.parse().unwrap()), None);
        assert!(alive.is_err(), "{pid} was left running");
    }
}

#[test]
fn each_run_has_its_policy_its_ps_and_its_counters() {
    let mut command = bench(&[
        "ab",
        " Go",
        "global_fifo",
        "default",
        "--json",
        "--procs",
        "3",
    ]);
    command.args(["--rounds", "8", "--time", "CPU,wall", "--"]);
    command.args([
        env!("CARGO_BIN_EXE_gmp-bench"),
        "run",
        "pingpong",
        "--size",
        "1000",
    ]);
    let result = json_of(command.env_remove("GMP_POLICY"));
    assert_eq!(result["procs"], 3);
    assert_has(&result["notes"].to_string(), &["`default` is tuned"]);
    let (wall, cpu) = (&result["rows"][0], &result["rows"][2]);
    assert_eq!([&wall["unit"], &cpu["unit"]], ["ms", "ms of CPU"]);
    assert_eq!(
        [&wall["a"]["policy"], &wall["b"]["policy"]],
        ["go", "global-fifo"]
    );
    assert_eq!(wall["b"]["samples"].as_array().unwrap().len(), 8);
    assert!(cpu["a"]["value"].as_f64().unwrap() > 0.5, "{cpu}");
}

#[test]
fn a_printed_number_is_judged_and_the_rounds_end_once_it_is_settled() {
    let script = format!(
        r#"{RUN}; echo "rows: 5"; test "$GMP_DEBUG" = latency=1 || exit 1
        if [ $GMP_POLICY = go ]; then echo rows: 10, took 2s; else echo rows: 20, took 2001ms; fi"#
    );
    let arguments = "ab;go;lifo;--json;--budget;1h;--maximize;rows:;--minimize;took";
    let result = json_of(compare(arguments, &script).env("GMP_DEBUG", "latency=1"));
    let expected = json!([["rows", 0.5, "faster"], ["took, ms", 1.0005, "same"]]);
    assert_eq!(verdicts(&result), expected);
    assert_eq!(result["rows"][0]["rounds"], 12);
}

#[test]
fn slower_fails_a_job_with_a_status_of_its_own() {
    let script = format!("{RUN}; echo cost ${{#GMP_POLICY}}");
    let status = |policies: &str| {
        let arguments = format!("ab;{policies};--minimize;cost;--fail-on; Slower");
        let output = compare(&arguments, &script).output().unwrap();
        assert_has(&String::from_utf8_lossy(&output.stdout), &["verdict"]);
        output.status.code()
    };
    assert_eq!([status("go;tokio"), status("tokio;go")], [Some(3), Some(0)]);
}

#[test]
fn a_sweep_varies_a_key_of_the_programs_own_policy() {
    let arguments = "sweep;batch;1,16;--policy;mine,batch=8;--json;--minimize;batch";
    let result = json_of(&mut compare(arguments, &role("registers")));
    let expected = json!([["batch", 0.125, "faster"], ["batch", 2.0, "slower"]]);
    assert_eq!(verdicts(&result), expected);
    assert_eq!(result["values"], json!(["1", "16"]));

    let causes = ["under \"mien\"", "one of this program's: mine"];
    assert_fails(&mut compare("ab;go;mien", &role("registers")), &causes);
}

#[test]
fn the_counters_are_those_of_the_runtimes_that_took_the_policy() {
    // With one queue for all, each of 500 yields is a take from it.
    for (name, takes, note) in [
        ("exits", 500..600, "without shutting its runtime down"),
        (
            "three-runtimes",
            1000..1200,
            "1 runtime with a fixed policy",
        ),
    ] {
        let arguments = "ab;global-fifo;global-fifo;--json;--procs;1";
        let result = json_of(&mut compare(arguments, &role(name)));
        let found = result["rows"][0]["b"]["global_takes"].as_u64().unwrap();
        assert!(takes.contains(&found), "{name}: {found}");
        assert_has(&result["notes"].to_string(), &[note]);
    }
}

#[test]
fn a_server_is_judged_by_what_its_load_prints() {
    let folder = tempfile::tempdir().unwrap();
    let load = role("load");
    let arguments =
        format!("ab;go;global-fifo;--json;--load;{load};--maximize;Requests/sec;--minimize;99%");
    let script = format!("{} & echo $! >> pids; wait", role("server"));
    let result = json_of(compare(&arguments, &script).current_dir(&folder));
    let expected = json!([["Requests/sec", 0.5, "faster"], ["99%, ms", 3.0, "slower"]]);
    assert_eq!(verdicts(&result), expected);
    // The 10,000 yields before it was ready do not count.
    let takes = result["rows"][0]["b"]["global_takes"].as_u64().unwrap();
    assert!((500..5_000).contains(&takes), "{takes}");
    assert_all_gone(&folder.path().join("pids"));
}

#[test]
fn a_program_that_ignores_the_policy_gets_no_verdict() {
    for (script, cause) in [
        ("true".to_owned(), "started no gmp runtime"),
        (
            format!("{RUN} --policy tokio"),
            "sets its own policy, \"tokio\"",
        ),
        (
            format!("GMP_POLICY=tokio {RUN}"),
            "saw GMP_POLICY=\"tokio\"",
        ),
        (format!("{RUN} --procs 1"), "on 1 P in spite of --procs"),
        (
            "echo version=7 > $GMP_STATUS".to_owned(),
            "format version 7",
        ),
    ] {
        assert_fails(&mut compare("ab;go;lifo;--procs;2", &script), &[cause]);
    }
}

#[test]
fn a_run_that_goes_wrong_is_an_error_with_its_last_output() {
    let crash = format!("{RUN}; [ $GMP_POLICY = go ] || {{ echo woe >&2; kill -KILL $$; }}");
    let causes = ["under \"lifo\"", "SIGKILL", "| woe"];
    assert_fails(&mut compare("ab;go;lifo", &crash), &causes);
    for (arguments, prints, cause) in [
        ("--minimize;rate", "rate: none", "no number after `rate`"),
        ("--minimize;rate", "rate: -1", "numbers from zero up"),
        (
            "--reject;errors: [1-9]",
            "errors: 2",
            "the line \"errors: 2\"",
        ),
        (
            "--prepare;exit 4",
            "",
            "--prepare: it failed (exit status: 4)",
        ),
    ] {
        let script = format!("{RUN}; echo {prints}");
        assert_fails(
            &mut compare(&format!("ab;go;lifo;{arguments}"), &script),
            &[cause],
        );
    }
    let causes = ["`no-such-program`: it is not on PATH"];
    assert_fails(
        &mut bench(&["ab", "go", "lifo", "--", "no-such-program"]),
        &causes,
    );
    // One word with spaces is for the shell.
    assert_fails(
        &mut bench(&["ab", "go", "lifo", "--", "exit 9"]),
        &["status: 9"],
    );
}

#[test]
fn a_server_that_goes_wrong_is_an_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("true;--port;{}", taken.local_addr().unwrap().port());
    let serves = "echo listening on $$; exec sleep 600";
    for (load, server, cause) in [
        ("true", "exit 0", "ended before it was ready"),
        ("true;--timeout;50ms", "sleep 600", "no line that matches"),
        (
            "kill $ADDRESS && sleep 600",
            serves,
            "ended during the load",
        ),
        ("exit 5", serves, "the load: it failed (exit status: 5)"),
        ("true", serves, "started no gmp runtime"),
        (&port, serves, "another program listens"),
    ] {
        let arguments = format!("ab;go;lifo;--time;wall;--load;{load}");
        assert_fails(&mut compare(&arguments, server), &[cause]);
    }
}

#[test]
fn a_server_that_prints_nothing_is_ready_once_its_port_accepts() {
    // Nothing keeps the port free until the server binds it, so it is one that the system does not hand
    // out by itself, to other tests.
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = (20_000 + std::process::id() as u16 % 10_000..)
        .find(is_free)
        .unwrap();
    let arguments = format!(
        "ab;go;lifo;--json;--port;{port};--load;{};--minimize;99%",
        role("load")
    );
    let script = format!("SERVER_PORT={port} {} > /dev/null", role("server"));
    let result = json_of(&mut compare(&arguments, &script));
    assert_eq!(verdicts(&result), json!([["99%, ms", 3.0, "slower"]]));
}

#[test]
fn a_timeout_ends_the_whole_group_though_it_ignores_sigterm() {
    let folder = tempfile::tempdir().unwrap();
    let script = "trap '' TERM; sleep 600 & echo $$ $! > pids; wait";
    let mut command = compare("ab;go;lifo;--timeout;2", script);
    assert_fails(command.current_dir(&folder), &["did not end within 2s"]);
    assert_all_gone(&folder.path().join("pids"));
}

#[test]
fn an_interrupt_ends_the_children_and_prints_the_whole_rounds() {
    let folder = tempfile::tempdir().unwrap();
    let pids = folder.path().join("pids");
    // The tenth run hangs: it is the second of the fourth round, after the warm-up.
    let script = format!(
        "{RUN}; echo cost ${{#GMP_POLICY}}; echo >> runs; [ $(wc -l < runs) -lt 10 ] && exit
        sleep 600 & echo $$ $! > new; mv new pids; wait"
    );
    let mut command = compare("ab;go;lifo;--minimize;cost;--save;saved.json", &script);
    let command = command.current_dir(&folder).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    while !pids.exists() {
        assert!(child.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(10));
    }
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    let Output { status, stdout, .. } = child.wait_with_output().unwrap();
    assert_eq!(status.signal(), Some(Signal::SIGINT as i32));
    assert_all_gone(&pids);
    let parts = [
        ", interrupted",
        "too few rounds",
        "B inconclusive ┆      3 ",
    ];
    assert_has(&String::from_utf8_lossy(&stdout), &parts);
    let report = stdout_of(bench(&["report", "saved.json"]).current_dir(&folder));
    assert_eq!(report.as_bytes(), stdout);
}

#[test]
fn options_that_do_not_go_together_are_refused() {
    for (arguments, cause) in [
        ("go lifo --maximize rate", "<COMMAND>"),
        ("go ./server", "put `--` before it"),
        ("go lifo --", "no command follows"),
        ("go lifo --workload spawn -- true", "cannot be used with"),
        ("go lifo --mode threads -- true", "--mode cannot reach"),
        ("go lifo --load true -- true", "what to judge the server by"),
        ("go lifo --port 80 -- true", "--load"),
        ("go lifo --minimize ( -- true", "unclosed group"),
        ("go lifo --minimize a --maximize a -- true", "judged twice"),
        ("go lifo --timeout 0 -- true", "above zero"),
        ("go lifo --budget soon", "--budget"),
        ("go  -- true", "name is empty"),
    ] {
        let arguments = Vec::from_iter(["ab"].into_iter().chain(arguments.split(' ')));
        assert_refused(&arguments, cause);
    }
}
