//! Opening a socket to a node, with TLS if its address asks for it.

use super::{Dial, Wire};
use crate::config::{Address, Endpoint, TlsSettings};
use crate::error::{Error, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use std::io;
use std::net::SocketAddr;
use tokio::net::{TcpStream, lookup_host};

/// The most addresses of one name that are tried.
const MOST_ADDRESSES: usize = 16;

#[derive(Clone)]
pub(super) struct Dialer {
    #[cfg(feature = "tls")]
    tls: Option<std::sync::Arc<super::tls::Source>>,
}

impl Dialer {
    pub(super) fn new(endpoints: &[Endpoint], tls: &TlsSettings) -> Result<Self> {
        let secure =
            endpoints.iter().find(|node| matches!(node.address, Address::Tcp { tls: true, .. }));
        match secure {
            Some(node) if cfg!(not(feature = "tls")) => {
                let label = node.label();
                return Err(Error::invalid(format!("{label} needs redfence's `tls` feature")));
            }
            None if tls.is_set() => {
                return Err(Error::invalid(
                    "TLS certificates were given, but no node's URL starts with rediss://",
                ));
            }
            _ => {}
        }
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: secure.map(|_| super::tls::Source::new(tls)).transpose()?.map(Into::into),
        })
    }

    pub(super) fn dial(&self, endpoint: &Endpoint) -> BoxFuture<'static, io::Result<Vec<Dial>>> {
        let (dialer, endpoint) = (self.clone(), endpoint.clone());
        Box::pin(async move {
            match endpoint.address.clone() {
                Address::Tcp { host, port, tls } => {
                    let peers = lookup_host((host.as_str(), port)).await?.take(MOST_ADDRESSES);
                    match tls {
                        true => dialer.with_tls(peers.collect(), host, endpoint.label()).await,
                        false => Ok(peers.map(|peer| plain(peer).boxed()).collect()),
                    }
                }
                #[cfg(unix)]
                Address::Unix(path) => {
                    let dial = async {
                        let stream = tokio::net::UnixStream::connect(path).await?;
                        Ok(Wire { stream: Box::new(stream), peer: None })
                    };
                    Ok(vec![dial.boxed()])
                }
                #[cfg(not(unix))]
                Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
            }
        })
    }

    /// `host` is the name that the node's certificate must have.
    #[cfg(feature = "tls")]
    async fn with_tls(
        self,
        peers: Vec<SocketAddr>,
        host: String,
        label: String,
    ) -> io::Result<Vec<Dial>> {
        let connector = self.tls.ok_or(io::ErrorKind::Unsupported)?.connector(label).await?;
        let dial = |address| {
            let (connector, host) = (connector.clone(), host.clone());
            async move {
                let (stream, peer) = tcp(address).await?;
                Ok(Wire { stream: connector.connect(host, stream).await?, peer })
            }
        };
        Ok(peers.into_iter().map(|address| dial(address).boxed()).collect())
    }

    #[cfg(not(feature = "tls"))]
    async fn with_tls(self, _: Vec<SocketAddr>, _: String, _: String) -> io::Result<Vec<Dial>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

async fn plain(address: SocketAddr) -> io::Result<Wire> {
    let (stream, peer) = tcp(address).await?;
    Ok(Wire { stream: Box::new(stream), peer })
}

async fn tcp(address: SocketAddr) -> io::Result<(TcpStream, Option<SocketAddr>)> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let peer = stream.peer_addr().ok();
    Ok((stream, peer))
}
