//! Reaching into the cluster's network, and breaking it.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    process::Command,
    time::Duration,
};

use super::Cluster;
use crate::{
    HttpResponse, Result,
    family::Family,
    find_tool, http,
    process::Daemon,
    wait::{PATIENCE, wait_for},
};

/// A program beside the nodes, on the cluster's network. It ends when this is dropped.
pub struct Server {
    pub address: SocketAddr,
    _daemon: Daemon,
}

impl Cluster {
    /// Connects to a node or a pod. It starts no process, so it is cheap enough for tight polling.
    pub fn connect(&self, address: impl Into<SocketAddr>, timeout: Duration) -> io::Result<TcpStream> {
        self.enclosure.network().connect(address.into(), timeout)
    }

    /// The timeout applies to connecting, and to each read.
    pub fn http_get(&self, address: impl Into<SocketAddr>, path: &str, timeout: Duration) -> io::Result<HttpResponse> {
        http::get(self.connect(address, timeout)?, path, timeout)
    }

    /// A command that runs on the cluster's network, with the machine's files. See [`find_tool`] for `program`.
    pub fn network_command(&self, program: &str) -> Result<Command> {
        Ok(self.enclosure.network().command(&find_tool(program)?))
    }

    /// The address that a [`Server`] has on this port.
    pub fn server_address(port: u16) -> SocketAddr {
        (Family::first().bridge(), port).into()
    }

    /// Returns once it listens on `port`. It sees the machine's files, and logs into [`Self::logs_dir`].
    pub fn serve(&self, program: &str, args: &[String], port: u16) -> Result<Server> {
        let (mut daemon, address) = (self.enclosure.start(program, args)?, Self::server_address(port));
        wait_for(&format!("{program} to listen"), PATIENCE, || {
            daemon.ensure_running()?;
            Ok(self.connect(address, PATIENCE).ok())
        })?;
        Ok(Server { address, _daemon: daemon })
    }

    /// Silently drops all traffic among these nodes and any that were cut before, their pods' included, also across
    /// reboots. They still reach the API server and every other node, and [`Self::connect`] still reaches them.
    pub fn cut_traffic_between(&self, nodes: &[&str]) -> Result<()> {
        nodes.iter().try_for_each(|name| self.node(name)?.set_isolated(&self.enclosure, true))
    }

    pub fn restore_traffic(&self) -> Result<()> {
        let nodes = self.nodes.lock().clone();
        nodes.iter().try_for_each(|node| node.set_isolated(&self.enclosure, false))
    }
}
