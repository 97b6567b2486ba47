//! Slow connections, and rotated passwords and certificates.

use harness::{Nodes, Port, Spec, eventually_blocking};

use crate::driver::*;

#[test]
fn a_hold_survives_a_password_that_is_rotated_in_the_nodes_file() {
    let (nodes, folder) = (initialised(1), tempfile::tempdir().unwrap());
    let (node, file) = (&nodes[0], folder.path().join("nodes"));
    let rotate = |password: &str| {
        let rules = format!("ACL SETUSER locks on ~* &* +@all resetpass >{password}");
        node.run(&rules.split(' ').collect::<Vec<_>>());
        std::fs::write(&file, format!("redis://locks:{password}@{}\n", node.address())).unwrap();
    };
    let renews_on_a_new_connection = || {
        node.run(&["CLIENT", "KILL", "USER", "locks"]);
        let left = || node.cmd::<i64>(&["PTTL", "job"]);
        let mut before = left();
        eventually_blocking("it renews", || std::mem::replace(&mut before, left()) < before);
    };
    rotate("hunter1");
    let mut run = bare("run --ttl 6s --kill-after 100ms job -- sh -c");
    let run = run.arg(HOLD).env("REDFENCE_NODES_FILE", &file).ready();
    rotate("hunter2");
    renews_on_a_new_connection();
    assert_eq!(run.stderr(), "");

    // A file that is broken or gone leaves the last password in use.
    std::fs::write(&file, "redis://locks:hunter3").unwrap();
    renews_on_a_new_connection();
    std::fs::remove_file(&file).unwrap();
    renews_on_a_new_connection();
    let said = run.finish().expect(0, "nodes_file").stderr;
    assert!(said.lines().count() == 1 && !said.contains("hunter"), "{said}");
}

#[test]
fn a_nodes_file_that_is_a_pipe_is_read_once() {
    let nodes = initialised(1);
    let text = r#"echo "$1" | "$0" status --nodes-file /dev/stdin"#;
    let ended = clean("sh").args(["-c", text, BINARY, &nodes[0].url()]).end();
    assert_eq!(ended.expect(0, "").stderr, "");
}

#[test]
fn connect_timeout_gives_a_node_longer_to_connect_than_to_answer() {
    let nodes = initialised(1);
    let route = nodes.route();
    let status = || bare(&format!("status --node-timeout 1s --nodes {}", route[0].url()));
    nodes[0].pause();
    let patient = status().env("REDFENCE_CONNECT_TIMEOUT", "20s").start();
    eventually_blocking("it dials", || route[0].connections() > 0);
    // Begun later, so its end shows that the first has waited for longer than a node time-out.
    status().end().expect(69, "");
    nodes[0].resume();
    patient.end().expect(0, "");
    status().args(["--connect-timeout", "500m"]).end().expect(2, "500ms");
}

#[test]
fn a_hold_survives_the_renewal_of_its_certificate_and_of_the_systems_roots() {
    let (files, next, port) = (Certificate::new(), Certificate::new(), Port::reserve());
    let nodes = init(Nodes::with([Spec::new().args(files.args(&port).split(' '))]), "");
    let Certificate { cert, key, .. } = &files;
    let tls = format!("--nodes rediss://{} --tls-cert {cert} --tls-key {key}", port.address());
    let mut run = bare(&format!("run {tls} --ttl 6s --kill-after 100ms job -- sh -c"));
    let run = run.arg(HOLD).env("SSL_CERT_FILE", cert).ready();

    std::fs::copy(&next.cert, cert).unwrap();
    std::fs::copy(&next.key, key).unwrap();
    // Any TLS setting makes the server read all its files again.
    nodes[0].run(&["CONFIG", "SET", "tls-session-cache-size", "1000"]);
    for kind in ["normal", "pubsub"] {
        nodes[0].run(&["CLIENT", "KILL", "TYPE", kind]);
    }
    let left = || nodes[0].cmd::<i64>(&["PTTL", "job"]);
    eventually_blocking("the lease runs down", || left() < 5000);
    eventually_blocking("it is renewed", || left() > 5000);
    run.finish().expect(0, "");
}
