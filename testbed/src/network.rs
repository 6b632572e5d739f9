//! The cluster's network: one bridge with no route out, and a port for each node.
//!
//! Nodes answer ARP for their pods. No one therefore needs a route per node, and all traffic between two nodes, their
//! pods' included, crosses the bridge, where it can be cut. IPv6 has nothing like that, so there the bridge routes to pods.

use std::{
    fs::File,
    io,
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{During, Error, Result, family::Family, files, find_tool, process, tools};

/// A node's place on the bridge, from which its addresses follow. It outlives reboots.
#[derive(Clone, Copy)]
pub struct Port(u8);

impl Port {
    const FIRST_HOST: u8 = 10;

    /// Counts from 1, and ends with the subnet.
    pub fn new(number: usize) -> Option<Self> {
        u8::try_from(number).ok().filter(|number| *number < u8::MAX - Self::FIRST_HOST).map(Self)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (1..).map_while(Self::new)
    }

    /// Its place in [`Self::all`].
    pub fn index(self) -> usize {
        usize::from(self.0) - 1
    }

    pub fn ip(self) -> IpAddr {
        self.ip_in(Family::first())
    }

    /// One for each family.
    pub fn ips(self) -> Vec<IpAddr> {
        Family::all().iter().map(|family| self.ip_in(*family)).collect()
    }

    /// As the kubelet's `--node-ip` takes them.
    pub fn node_ip_flag(self) -> String {
        self.ips().iter().map(IpAddr::to_string).collect::<Vec<_>>().join(",")
    }

    fn ip_in(self, family: Family) -> IpAddr {
        family.host(Self::FIRST_HOST + self.0)
    }

    pub fn pod_range(self, family: Family) -> String {
        family.pods_of(self.0)
    }

    /// Stands for the node where its name may be too long: in links and file names.
    pub fn label(self) -> String {
        format!("node{}", self.0)
    }
}

/// A handle on a network namespace.
#[derive(Clone)]
pub struct Network(Option<Arc<Namespace>>);

struct Namespace {
    file: File,
    nsenter: PathBuf,
}

impl Network {
    /// The machine's own, which is never configured.
    pub const LOOPBACK: Self = Self(None);

    fn of_process(pid: i32) -> Result<Self> {
        let file = files::open(Path::new(&format!("/proc/{pid}/ns/net")))?;
        Ok(Self(Some(Arc::new(Namespace { file, nsenter: find_tool("nsenter")? }))))
    }

    /// Builds the bridge in the empty namespace of process `pid`.
    pub fn create(pid: i32) -> Result<Self> {
        let network = Self::of_process(pid)?;
        // Without an address of its own, a bridge borrows a port's and changes it when that node stops.
        network.prepare()?;
        network.configure("link add cluster address 02:00:00:00:01:00 type bridge\nlink set cluster up")?;
        for family in Family::all() {
            let (service, bridge, prefix) = (family.api_service(), family.bridge(), family.prefix());
            network.configure(&format!(
                "address add {service} dev lo
                 address add {bridge}/{prefix} dev cluster
                 route add {} dev cluster",
                family.pods()
            ))?;
        }
        Ok(network)
    }

    /// Connects the empty namespace of process `pid` to the bridge.
    pub fn plug(&self, port: Port, pid: i32) -> Result<()> {
        let (link, node) = (port.label(), Self::of_process(pid)?);
        node.prepare()?;
        // The same hardware address at every boot keeps the neighbours' ARP caches true.
        self.configure(&format!(
            "link add {link} type veth peer name eth0 address 02:00:00:00:00:{:02x} netns {pid}
             link set {link} master cluster up",
            port.0
        ))?;
        node.configure("link set eth0 up")?;
        for &family in Family::all() {
            let (ip, bridge, prefix) = (port.ip_in(family), family.bridge(), family.prefix());
            let to_pods = if family == Family::V6 { format!("via {bridge}") } else { "dev eth0".into() };
            // With no default route, a pull from anywhere else fails at once.
            node.configure(&format!(
                "address add {ip}/{prefix} dev eth0
                 route add {} {to_pods}
                 route add {} via {bridge}",
                family.pods(),
                family.services()
            ))?;
            if family == Family::V6 {
                self.configure(&format!("route replace {} via {ip}", port.pod_range(family)))?;
            }
        }
        node.set(&[("ipv4/ip_forward", "1"), ("ipv4/conf/eth0/proxy_arp", "1"), ("ipv4/neigh/eth0/proxy_delay", "0")])
    }

    /// What a new namespace needs before it gets a link.
    fn prepare(&self) -> Result<()> {
        if Family::all().contains(&Family::V6) {
            // An address is of no use while the kernel looks for its duplicate.
            self.set(&[("ipv6/conf/default/accept_dad", "0"), ("ipv6/conf/all/forwarding", "1")])?;
        }
        self.configure("link set lo up")
    }

    /// These belong to the namespace.
    fn set(&self, settings: &[(&str, &str)]) -> Result<()> {
        self.0.as_ref().ok_or(Error::WrongMode { action: "connect a node", needs: "Options::nodes" })?;
        settings.iter().try_for_each(|(name, value)| {
            self.inside(|| std::fs::write(format!("/proc/sys/net/{name}"), value))
                .during(format_args!("set net/{name} in the cluster"))
        })
    }

    pub fn unplug(&self, port: Port) -> Result<()> {
        self.configure(&format!("link delete {}", port.label()))
    }

    /// Isolated ports cannot reach each other, but still reach the bridge itself and all other ports.
    pub fn set_isolated(&self, port: Port, isolated: bool) -> Result<()> {
        let state = if isolated { "on" } else { "off" };
        self.configure(&format!("link set {} type bridge_slave isolated {state}", port.label()))
    }

    pub fn connect(&self, address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        self.inside(|| TcpStream::connect_timeout(&address, timeout))
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.inside(|| TcpListener::bind(address))
    }

    pub fn command(&self, program: &Path) -> Command {
        let Some(namespace) = &self.0 else { return Command::new(program) };
        let mut command = Command::new(&namespace.nsenter);
        command.arg(format!("--net=/proc/{}/fd/{}", std::process::id(), namespace.file.as_raw_fd())).arg(program);
        command
    }

    fn configure(&self, batch: &str) -> Result<()> {
        self.0.as_ref().ok_or(Error::WrongMode { action: "connect a node", needs: "Options::nodes" })?;
        let mut command = self.command(&tools::find_tool("ip")?);
        process::run_with_input(command.args(["-batch", "-"]), &format!("{batch}\n")).map(drop)
    }

    /// A network namespace belongs to a thread, and a socket stays in the one where it was made. A throwaway thread
    /// therefore reaches the cluster while the caller's never leaves the machine's network.
    fn inside<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let Some(namespace) = &self.0 else { return work() };
        thread::scope(|scope| {
            let visitor = scope.spawn(|| {
                move_into_link_name_space(namespace.file.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
