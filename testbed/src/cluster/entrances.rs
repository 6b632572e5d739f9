//! The ways to the API servers: one through the load balancer, and one past it for each node that has a server.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use rustls::ClientConfig;

use crate::{
    During, Result,
    balancer::Balancer,
    enclosure::Enclosure,
    family::api_service,
    files,
    forwarder::Forwarder,
    kubeadm, kubeconfig,
    lock::Lock,
    network::{Network, Port},
    pki::{Authority, Identity, MASTERS},
    tls,
};

pub(super) struct Entrances {
    network: Network,
    dir: PathBuf,
    admin: Identity,
    pub tls: Arc<ClientConfig>,
    forwarders: Lock<Vec<Forwarder>>,
    /// A slot for every port, so that a node can join while a test borrows another's kubeconfig.
    direct: Vec<OnceLock<Direct>>,
}

/// The way to one node's API server.
pub(super) struct Direct {
    pub address: SocketAddr,
    pub kubeconfig: PathBuf,
}

impl Entrances {
    pub fn new(enclosure: &Enclosure, authority: &Authority) -> Result<Self> {
        let admin = authority.client("admin", MASTERS)?;
        let tls = tls::client(authority, Some(&admin)).map_err(io::Error::other).during("set up TLS")?;
        Ok(Self {
            network: enclosure.network().clone(),
            dir: enclosure.dir().to_owned(),
            admin,
            tls: Arc::new(tls),
            forwarders: Lock::default(),
            direct: Port::all().map(|_| OnceLock::new()).collect(),
        })
    }

    pub fn balancer(&self, servers: Vec<SocketAddr>) -> Balancer {
        Balancer::new(self.network.clone(), servers, Arc::clone(&self.tls))
    }

    /// For pods and kubelets.
    pub fn open_service(&self, target: Balancer) -> Result<()> {
        let listener = self.network.listen(api_service()).during("listen on the kubernetes Service's address")?;
        self.forwarders.lock().push(Forwarder::start(listener, target));
        Ok(())
    }

    /// For the machine. Returns the address on its loopback, and an administrator's kubeconfig.
    pub fn open_on_loopback(&self, target: Balancer, name: &str, ca: &Authority) -> Result<(SocketAddr, PathBuf)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).during("listen on 127.0.0.1")?;
        let address = listener.local_addr().during("listen on 127.0.0.1")?;
        self.forwarders.lock().push(Forwarder::start(listener, target));
        let path = self.dir.join(format!("{name}.conf"));
        files::write(&path, kubeconfig::with_certificate(address, ca, &self.admin))?;
        Ok((address, path))
    }

    /// A node that joins again keeps the way that it had.
    pub fn open_direct(&self, port: Port, authority: &Authority) -> Result<&Direct> {
        if let Some(direct) = self.direct(port) {
            return Ok(direct);
        }
        let address = kubeadm::api_server_at(port);
        let name = format!("admin-via-{}", port.label());
        let (_, kubeconfig) = self.open_on_loopback(self.balancer(vec![address]), &name, authority)?;
        Ok(self.direct[port.index()].get_or_init(|| Direct { address, kubeconfig }))
    }

    pub fn direct(&self, port: Port) -> Option<&Direct> {
        self.direct[port.index()].get()
    }
}
