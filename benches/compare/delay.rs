//! A proxy that lengthens round trips. It sleeps on threads, since tokio's timers count whole milliseconds.

use harness::Nodes;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

/// Returns the port of a proxy that holds each request to `target` for `delay`.
pub fn start(target: u16, delay: Duration) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().try_for_each(|client| carry(client?, target, delay)));
    port
}

/// URLs that lead to the nodes, with this round trip to each.
pub fn urls(nodes: &Nodes, round_trip: Duration) -> Vec<String> {
    nodes
        .iter()
        .map(|node| format!("redis://127.0.0.1:{}", start(node.port(), round_trip)))
        .collect()
}

fn carry(mut client: TcpStream, target: u16, delay: Duration) -> io::Result<()> {
    let mut node = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    client.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let (mut from_node, mut to_client) = (node.try_clone()?, client.try_clone()?);
    thread::spawn(move || -> io::Result<()> {
        let mut buffer = [0; 16_384];
        while let count @ 1.. = from_node.read(&mut buffer)? {
            to_client.write_all(&buffer[..count])?;
        }
        to_client.shutdown(Shutdown::Both)
    });
    let (hold, held) = sync_channel(4096);
    thread::spawn(move || {
        let mut buffer = [0; 16_384];
        while let Ok(count @ 1..) = client.read(&mut buffer)
            && hold.send((Instant::now() + delay, buffer[..count].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || -> io::Result<()> {
        for (due, bytes) in held {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            node.write_all(&bytes)?;
        }
        node.shutdown(Shutdown::Both)
    });
    Ok(())
}

/// The round trips of `count` PINGs, in microseconds.
pub fn pings(port: u16, count: usize) -> Vec<f64> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    let ping = |_| {
        let sent = Instant::now();
        stream.write_all(b"PING\r\n").unwrap();
        stream.read_exact(&mut [0; b"+PONG\r\n".len()]).unwrap();
        sent.elapsed().as_secs_f64() * 1e6
    };
    (0..count).map(ping).collect()
}
