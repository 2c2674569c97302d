//! The command, as a user runs it. Scripts stand in for the peers, so that
//! these tests need no Go and build no peer.

use std::process::{Command, Output};

pub(crate) fn bench(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gmp-bench"));
    command.args(arguments);
    command
}

pub(crate) fn stdout_of(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert!(
        status.success(),
        "{status}: {}",
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
pub(crate) fn assert_refused(arguments: &[&str], cause: &str) {
    let output = bench(arguments).output().unwrap();
    assert!(!output.status.success(), "{arguments:?} was accepted");
    assert_has(&String::from_utf8_lossy(&output.stderr), &[cause]);
}

#[test]
fn the_quick_comparison_names_its_setting_its_scale_and_its_policies() {
    let report = stdout_of(&mut bench(&["--procs", "1", "--mode", "shared"]));
    assert_has(
        &report,
        &["shared mode, 1 P:", "scaled down", " go ", " global-fifo "],
    );
    assert_has(
        &report,
        &["│ spawn", "│ skynet", "│ yield", "│ pingpong", "│ mpmc"],
    );
    assert_eq!(
        report.matches("x) ").count(),
        5,
        "one ratio per workload:\n{report}"
    );
}

#[test]
fn letter_case_and_spaces_do_not_matter() {
    let arguments = [
        "run", " Skynet", "--size", " 10 ", "--mode", "THREADS ", "--policy", " Go",
    ];
    assert_has(
        &stdout_of(&mut bench(&arguments)),
        &["10 leaves", "go policy, threads mode"],
    );
}

#[test]
fn bad_input_gets_an_error_that_names_the_cause() {
    let cases: [(&[&str], &str); 6] = [
        (&["run", "skynot"], "there are spawn, skynet"),
        (&["--mode", "fast"], "private, shared, threads"),
        (&["--procs", "0"], "--procs"),
        (&["peers", "--rounds", "0"], "--rounds"),
        (&["peers", "--workload", ""], "no workload is named \"\""),
        (&["peers", "--peer", "go,erlang"], "go, tokio, may"),
    ];
    for (arguments, cause) in cases {
        assert_refused(arguments, cause);
    }
}

#[cfg(target_os = "linux")]
mod peers {
    use std::fs;
    use std::os::unix::fs::symlink;

    use gmp_bench::workloads;

    use super::{assert_has, bench, stdout_of};

    const SKYNET_OF_TEN: [&str; 4] = ["--workload", "skynet", "--shrink", "100000"];

    /// The table of `peers` on a PATH without Go, or with a `go` that has built
    /// a peer which runs `script` in place of skynet.
    fn table(script: Option<&str>, arguments: &[&str]) -> String {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        if let Some(script) = script {
            // `peer-go skynet ..` becomes `sh skynet ..`. Running a file that was
            // just written would race with other tests' forks, and get ETXTBSY.
            symlink("/bin/true", path.join("go")).unwrap();
            symlink("/bin/sh", path.join("peer-go")).unwrap();
            fs::write(path.join("skynet"), script).unwrap();
        }
        let mut command = bench(&["peers", "--peer", "go", "--rounds", "1", "--procs", "2"]);
        command
            .arg("--build-dir")
            .arg(path)
            .env("PATH", path)
            .current_dir(path);
        stdout_of(command.args(arguments))
    }

    #[test]
    fn every_workload_passes_its_check_in_a_fresh_process() {
        for workload in workloads::ALL {
            let for_policies =
                (workloads::LAB.iter().chain(workloads::HOGS)).any(|lab| lab.name == workload.name);
            if for_policies || workload.name == "http" {
                continue;
            }
            let shrink = (workload.full_size / 10).to_string();
            let report = table(None, &["--workload", workload.name, "--shrink", &shrink]);
            assert_has(&report, &[" ms ┆", "[1] Go: `go` is not on PATH"]);
        }
    }

    #[test]
    fn the_program_carries_the_peers_and_unpacks_a_workspace_that_compiles() {
        let directory = tempfile::tempdir().unwrap();
        let mut command = bench(&["peers", "--peer", "go", "--rounds", "1", "--build-dir"]);
        let command = command.arg(directory.path()).env("PATH", "");
        stdout_of(command.args(SKYNET_OF_TEN));

        let sources = directory.path().join("sources");
        assert!(sources.join("go/main.go").is_file());
        let mut cargo = std::process::Command::new(env!("CARGO"));
        let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers");
        cargo.args(["check", "--locked", "--workspace", "--target-dir", target]);
        let checked = cargo.current_dir(sources).output().unwrap();
        let log = String::from_utf8_lossy(&checked.stderr);
        assert!(checked.status.success(), "{log}");
        assert_has(
            &log,
            &[
                "peer-tokio",
                "peer-tokio-gateway",
                "peer-may",
                "peer-crossbeam",
            ],
        );
    }

    #[test]
    fn a_workload_for_gmp_intercept_says_what_it_lacks() {
        let arguments = [
            "--workload",
            " Gateway,echo",
            "--peer",
            "threads",
            "--mode",
            "threads",
        ];
        assert_has(
            &table(None, &arguments),
            &[
                "only private mode parks",
                "threads: `cargo` is not on PATH",
                "Go: does not run on",
            ],
        );
    }

    #[test]
    fn a_peer_gets_its_figures_and_gmp_a_ratio() {
        let script = r#"echo '{"wall_ns": 1234000000, "cpu_ns": 50000000, "checksum": 45}'"#;
        assert_has(
            &table(Some(script), &SKYNET_OF_TEN),
            &["x) ┆", " 1,234 │", "1,234/50.0 ms"],
        );
    }

    #[test]
    fn a_peer_with_a_wrong_result_gets_no_figure() {
        let script = r#"echo '{"wall_ns": 1, "cpu_ns": 1, "checksum": 44}'"#;
        assert_has(
            &table(Some(script), &SKYNET_OF_TEN),
            &["wrong [1]", "Go: wrong result: 44"],
        );
    }

    #[test]
    fn a_peer_that_crashes_is_a_cell_that_says_why() {
        let report = table(
            Some("echo out of stacks >&2; kill -ABRT $$"),
            &SKYNET_OF_TEN,
        );
        assert_has(&report, &["failed [1]", "Go: out of stacks", "SIGABRT"]);
    }

    #[test]
    fn a_peer_that_hangs_is_killed() {
        let arguments = [&SKYNET_OF_TEN[..], &["--timeout", "1"]].concat();
        assert_has(
            &table(Some("exec /bin/sleep 600"), &arguments),
            &["Go: killed after 1 s"],
        );
    }

    #[test]
    fn a_peer_that_outgrows_its_memory_is_killed() {
        // The shell doubles a string to 4 MiB, and holds it.
        let script = "s=x; while [ ${#s} -lt 4000000 ]; do s=$s$s; done; while :; do :; done";
        let arguments = [&SKYNET_OF_TEN[..], &["--max-memory", "2"]].concat();
        assert_has(
            &table(Some(script), &arguments),
            &["too big", "Go: killed above 2 MiB"],
        );
    }

    #[test]
    fn threads_mode_says_why_it_cannot_hold_so_many_tasks() {
        let report = table(None, &["--workload", "parked", "--mode", "threads"]);
        assert_has(&report, &["gmp threads", "would need 100000 threads"]);
    }

    #[test]
    fn the_http_server_answers_and_counts_each_request() {
        use std::io::{BufRead, BufReader, Read, Write};
        use std::process::Stdio;

        use gmp_bench::hello::RESPONSE;

        let mut command = bench(&["run", "http", "--procs", "1", "--json"]);
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut stream = std::net::TcpStream::connect(lines.next().unwrap().unwrap()).unwrap();
        for _ in 0..3 {
            stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            let mut response = [0; RESPONSE.len()];
            stream.read_exact(&mut response).unwrap();
            assert_eq!(response, RESPONSE);
        }
        // Waiting closes the server's input, which stops it.
        assert!(server.wait().unwrap().success());
        assert_has(&lines.next().unwrap().unwrap(), &["\"checksum\":3,"]);
    }
}
