//! A TCP proxy that can hold, delay and drop what it carries.

use std::io;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::Port;
use crate::background::{self, RUNTIME};
use crate::resp::CommandCounter;

/// Each direction holds at most this many chunks, of at most `CHUNK` bytes; then the sender has to wait.
const HELD_CHUNKS: usize = 1024;
const CHUNK: usize = 16 * 1024;

/// One client's way to the nodes. It derefs to a slice with a [`Link`] for each.
#[derive(Debug)]
pub struct Route(Vec<Link>);

impl Route {
    /// A route to these ports of 127.0.0.1.
    pub fn to(ports: impl IntoIterator<Item = u16>) -> Self {
        Self(ports.into_iter().map(Link::to).collect())
    }

    /// The URLs that lead along this route.
    pub fn urls(&self) -> Vec<String> {
        self.iter().map(Link::url).collect()
    }
}

impl Deref for Route {
    type Target = [Link];

    fn deref(&self) -> &[Link] {
        &self.0
    }
}

/// The proxy in front of one node. While the node is dead, it accepts connections and closes them.
#[derive(Debug)]
pub struct Link {
    port: Port,
    state: Arc<State>,
    task: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct State {
    /// The port to which new connections lead.
    target: AtomicU16,
    requests: watch::Sender<Fault>,
    replies: watch::Sender<Fault>,
    /// Each change silences the connections that are open then.
    forgetting: watch::Sender<()>,
    commands: AtomicU64,
    connections: AtomicU64,
    open: Mutex<JoinSet<io::Result<()>>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Fault {
    cut: bool,
    delay: Duration,
}

impl Link {
    fn to(target: u16) -> Self {
        let (port, state) = (Port::reserve(), Arc::<State>::default());
        state.target.store(target, Ordering::SeqCst);
        let task = RUNTIME.spawn(accept(port.listen(), state.clone()));
        Self { port, state, task }
    }

    /// `redis://127.0.0.1:PORT`, with the proxy's port.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// `127.0.0.1:PORT`, with the proxy's port.
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Holds all bytes, both ways, on old and new connections.
    pub fn cut(&self) {
        self.state.requests.send_modify(|fault| fault.cut = true);
        self.cut_replies();
    }

    /// Lets commands through, and holds their replies.
    pub fn cut_replies(&self) {
        self.state.replies.send_modify(|fault| fault.cut = true);
    }

    /// Ends cuts and delays. What was held is delivered, even if its sender has hung up since.
    pub fn heal(&self) {
        self.state.requests.send_replace(Fault::default());
        self.state.replies.send_replace(Fault::default());
    }

    /// Adds `round_trip` to every exchange from now on, half each way.
    pub fn delay(&self, round_trip: Duration) {
        self.delay_each_way(round_trip / 2, round_trip / 2);
    }

    /// Delays commands and replies by different times.
    pub fn delay_each_way(&self, requests: Duration, replies: Duration) {
        self.state.requests.send_modify(|fault| fault.delay = requests);
        self.state.replies.send_modify(|fault| fault.delay = replies);
    }

    /// Closes the open connections, and discards what they hold.
    pub fn disconnect(&self) {
        let state = self.state.clone();
        background::block_on(async move { state.open.lock().await.shutdown().await });
    }

    /// Closes the open connections, and leads new ones to another port, as a failover does.
    pub fn redirect(&self, port: u16) {
        self.state.target.store(port, Ordering::SeqCst);
        self.disconnect();
    }

    /// Silences the open connections for ever, both ways, like a NAT that has forgotten them. Neither
    /// end hears the other hang up, and [`heal`](Self::heal) does not bring them back. New connections work.
    ///
    /// The proxy's kernel still acknowledges packets, so TCP keepalives notice nothing.
    pub fn forget(&self) {
        let state = self.state.clone();
        // On the proxy's one thread, so that no connection is halfway through passing bytes on.
        background::block_on(async move { state.forgetting.send_replace(()) });
    }

    /// How many commands clients have sent here, held ones included, forgotten ones not. Meaningless under TLS.
    pub fn commands(&self) -> u64 {
        self.state.commands.load(Ordering::SeqCst)
    }

    /// How many connections clients have opened here, closed ones included.
    pub fn connections(&self) -> u64 {
        self.state.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
        self.disconnect();
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    while let Ok((client, _)) = listener.accept().await {
        state.connections.fetch_add(1, Ordering::SeqCst);
        let mut open = state.open.lock().await;
        while open.try_join_next().is_some() {}
        open.spawn(carry(client, state.target.load(Ordering::SeqCst), state.clone()));
    }
}

async fn carry(mut client: TcpStream, target: u16, state: Arc<State>) -> io::Result<()> {
    let mut forgetting = state.forgetting.subscribe();
    // A node that dies behind a cut must stay silent, not be heard to hang up.
    let mut replies = state.replies.subscribe();
    let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await else {
        replies.wait_for(|fault| !fault.cut).await.ok();
        return Ok(());
    };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut counter = CommandCounter::default();
    let count = |chunk: &[u8]| _ = state.commands.fetch_add(counter.feed(chunk), Ordering::SeqCst);
    let both_ways = async {
        tokio::join!(
            pump(from_client, to_server, state.requests.subscribe(), count),
            pump(from_server, to_client, replies, |_| ()),
        )
    };
    tokio::select! {
        biased;
        _ = forgetting.changed() => std::future::pending().await,
        _ = both_ways => {}
    }
    Ok(())
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut fault: watch::Receiver<Fault>,
    mut observe: impl FnMut(&[u8]),
) {
    let (sender, mut held) = mpsc::channel(HELD_CHUNKS);
    let current = fault.clone();
    let read = async move {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            observe(&buffer[..length]);
            let due = Instant::now() + current.borrow().delay;
            if sender.send((due, buffer[..length].to_vec())).await.is_err() {
                break;
            }
        }
    };
    let write = async move {
        while let Some((due, chunk)) = held.recv().await {
            sleep_precisely(due).await;
            fault.wait_for(|fault| !fault.cut).await.ok();
            if to.write_all(&chunk).await.is_err() {
                return;
            }
        }
        fault.wait_for(|fault| !fault.cut).await.ok();
        to.shutdown().await.ok();
    };
    tokio::join!(read, write);
}

/// Tokio's timer rounds up to whole milliseconds, which is too coarse for a delay of one.
async fn sleep_precisely(due: Instant) {
    if due > Instant::now() {
        let sleep = move || std::thread::sleep(due.saturating_duration_since(Instant::now()));
        tokio::task::spawn_blocking(sleep).await.ok();
    }
}
