//! Chooses an API server for each new connection, as a load balancer does.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use rustix::net::sockopt;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::{lock::Lock, network::Network};

const TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(1);
/// The kernel answers keepalives however busy the server is, so only a dead node is silent for this long.
const SILENCE_MILLIS: u32 = 5000;

#[derive(Clone)]
pub struct Balancer {
    network: Network,
    /// Shared by all clones.
    servers: Arc<Lock<Vec<SocketAddr>>>,
    /// The server, if there will never be another to turn to.
    only: Option<SocketAddr>,
    tls: Arc<ClientConfig>,
}

impl Balancer {
    pub fn new(network: Network, servers: Vec<SocketAddr>, tls: Arc<ClientConfig>) -> Self {
        let only = servers.first().copied().filter(|_| servers.len() == 1);
        Self { network, servers: Arc::new(Lock::new(servers)), only, tls }
    }

    /// For a balancer that began with no servers.
    pub fn add(&self, server: SocketAddr) {
        let mut servers = self.servers.lock();
        if !servers.contains(&server) {
            servers.push(server);
        }
    }

    /// Connects to the first server to say that it is ready or, failing that, to one that accepts connections.
    pub fn connect(&self) -> io::Result<TcpStream> {
        if let Some(only) = self.only {
            return self.network.connect(only, TIMEOUT);
        }
        let stream = self.network.connect(self.choose().ok_or(io::ErrorKind::ConnectionRefused)?, TIMEOUT)?;
        // Otherwise the clients of a node that lost power would take most of a minute to notice and reconnect.
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEPALIVE)?;
        sockopt::set_tcp_keepintvl(&stream, KEEPALIVE)?;
        sockopt::set_tcp_user_timeout(&stream, SILENCE_MILLIS)?;
        Ok(stream)
    }

    /// All are asked at once and afresh, so a dead node delays no one while another is ready.
    fn choose(&self) -> Option<SocketAddr> {
        let servers = self.servers.lock().clone();
        if let [server] = servers[..] {
            return Some(server);
        }
        let (sender, answers) = mpsc::channel();
        for server in servers {
            let (balancer, sender) = (self.clone(), sender.clone());
            thread::spawn(move || {
                if let Ok(stream) = balancer.network.connect(server, TIMEOUT) {
                    let _ = sender.send((server, balancer.is_ready(server, stream).unwrap_or(false)));
                }
            });
        }
        drop(sender);
        let mut accepting = None;
        for (server, is_ready) in answers {
            if is_ready {
                return Some(server);
            }
            // A server that is too busy to answer in time comes last, and beats one that said no.
            accepting = Some(server);
        }
        accepting
    }

    fn is_ready(&self, server: SocketAddr, stream: TcpStream) -> io::Result<bool> {
        const READY: &[u8] = b"HTTP/1.0 200";
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let session = ClientConnection::new(Arc::clone(&self.tls), server.ip().into()).map_err(io::Error::other)?;
        let mut stream = StreamOwned::new(session, stream);
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        let mut status = [0; READY.len()];
        stream.read_exact(&mut status)?;
        Ok(status == READY)
    }
}
