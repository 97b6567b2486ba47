//! A node that sends what no Redis would.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use harness::eventually_blocking;

use crate::driver::*;

/// The address of a listener on 127.0.0.1 that gives each connection to `serve`.
fn mock(serve: impl Fn(TcpStream) -> std::io::Result<()> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, serve) = (listener.local_addr().unwrap(), Arc::new(serve));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    address.to_string()
}

/// The start of a reply, what is then repeated without end, and the bound that this passes.
const ENDLESS: [(&str, &str, &str); 6] = [
    ("$9999999999\r\n", "x", "8 MiB"),
    (
        "*200000\r\n",
        "$64\r\n0123456789012345678901234567890123456789012345678901234567890123\r\n",
        "8 MiB",
    ),
    ("*9999999999\r\n", "_\r\n", "values"),
    ("*200000\r\n", "*3\r\n_\r\n_\r\n_\r\n", "values"),
    ("+", "x", "64 KiB"),
    ("", "*1\r\n", "levels"),
];

fn flood(mut stream: &TcpStream, start: &str, filler: &str) -> std::io::Result<()> {
    let block = filler.repeat(65536 / filler.len());
    stream.write_all(start.as_bytes())?;
    loop {
        stream.write_all(block.as_bytes())?;
    }
}

#[test]
fn a_reply_past_a_bound_fails_its_node_and_names_the_bound() {
    for (start, filler, bound) in ENDLESS {
        let address = mock(move |stream| flood(&stream, start, filler));
        bare(&format!("inspect --node-timeout 10s --nodes {address} job")).end().expect(69, bound);
    }
}

/// The third node is a real one, until the test turns its replies into a flood.
#[test]
fn a_holder_with_256_mb_outlasts_a_node_whose_replies_never_end() {
    let pushes = ("", ">3\r\n$7\r\nmessage\r\n$1\r\na\r\n$1\r\nb\r\n", "");
    let (nodes, kind) = (initialised(3), Arc::new(AtomicUsize::new(usize::MAX)));
    let (real, chosen, floods) = (nodes[2].address(), kind.clone(), Arc::new(AtomicUsize::new(0)));
    let endured = floods.clone();
    let address = mock(move |mut client| {
        let mut node = TcpStream::connect(&real)?;
        let (mut from, mut to) = (client.try_clone()?, node.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let mut bytes = [0; 65536];
        while let count @ 1.. = node.read(&mut bytes)? {
            let kind = chosen.load(SeqCst);
            if let Some((start, filler, _)) = [pushes].iter().chain(&ENDLESS).nth(kind) {
                let _ = flood(&client, start, filler);
                endured.fetch_max(kind + 1, SeqCst);
                break;
            }
            client.write_all(&bytes[..count])?;
        }
        Ok(())
    });
    let list = format!("{},{},{address}", nodes[0].url(), nodes[1].url());
    let mut capped = clean("sh");
    let text = r#"ulimit -d 262144; exec "$0" run --ttl 6s --kill-after 10ms --nodes "$1" job -- sh -c "$2""#;
    let run = capped.args(["-c", text, BINARY, &list, HOLD]).ready();
    for next in 0..=ENDLESS.len() {
        kind.store(next, SeqCst);
        eventually_blocking("the holder hangs up", || floods.load(SeqCst) > next);
        assert!(is_held(&nodes, "job"), "{}", run.stderr());
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 100_000, "{peak}");
    assert_eq!(run.finish().expect(0, "").stderr, "");
}

#[test]
fn advice_follows_from_what_the_server_does() {
    let proxy = mock(|mut stream| {
        let mut bytes = [0; 4096];
        while let count @ 1.. = stream.read(&mut bytes)? {
            match String::from_utf8_lossy(&bytes[..count]) {
                text if text.contains("PING") => stream.write_all(b"+PONG\r\n")?,
                text if text.contains("AUTH") => stream.write_all(b"+OK\r\n")?,
                _ => break,
            }
        }
        Ok(())
    });
    let answering = |reply: &'static [u8]| {
        mock(move |mut stream| {
            stream.write_all(reply)?;
            std::io::copy(&mut stream, &mut std::io::sink()).map(drop)
        })
    };
    for (node, cause) in [
        (proxy.clone(), "hangs up on INFO"),
        (format!("redis://:hunter2@{}", proxy), "hangs up on INFO"),
        (mock(|_| Ok(())), "closed the connection"),
        (answering(b"HTTP/1.1 400 Bad Request\r\n\r\n"), "HTTP/1.1"),
        (answering(b"220 mail ready\r\n"), "Redis would not give"),
    ] {
        let said = bare(&format!("inspect --nodes {node} job")).end().expect(69, cause).stderr;
        assert!(!said.contains("TLS") && !said.contains("rediss"), "{said}");
    }
}
