//! A cluster's boot and its end. The submodules hold what tests do with it in between.

mod api;
mod entrances;
mod images;
mod knocking;
mod kubeadm;
mod lifecycle;
mod nodes;
mod operator;
mod registry;
mod traffic;

use std::{io::Write, net::SocketAddr, path::PathBuf, sync::Arc, thread};

pub use self::knocking::Knocks;
pub use self::operator::OperatorProcess;
pub use self::registry::Registry;
pub use self::traffic::Server;
use self::{entrances::Entrances, lifecycle::Lifecycle};
use crate::{
    Component, Image, Mode, Options, Result,
    control_plane::ControlPlane,
    enclosure::Enclosure,
    find_tool,
    kubeadm::{Kubeadm, api_server_at, images::of_release},
    lock::Lock,
    machine,
    node::Node,
    pki::Authority,
    release::Release,
    shelf::Shelf,
    wait::{PATIENCE, wait_for},
};

/// A running cluster. It ends when it is dropped or when this process ends, however that happens.
pub struct Cluster {
    mode: Mode,
    has_containerd_2: bool,
    pub(crate) authority: Authority,
    /// The API server's address on the machine's loopback.
    pub(crate) api_forwarded: SocketAddr,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    shelf: Shelf,
    entrances: Entrances,
    nodes: Lock<Vec<Arc<Node>>>,
    /// Absent when nodes run it.
    control_plane: Option<ControlPlane>,
    /// Present when single phases of kubeadm make the control plane.
    kubeadm: Option<Kubeadm>,
    /// Present when whole kubeadm commands make it.
    lifecycle: Option<Lifecycle>,
    /// Last, so that it is dropped last.
    enclosure: Enclosure,
}

impl Cluster {
    /// Says why this machine cannot boot such a cluster.
    pub fn check_machine(options: &Options) -> Result<()> {
        machine::check(options)
    }

    /// For the start of a test: whether to go on. If not, the reason is printed past the test harness's capture.
    ///
    /// # Panics
    ///
    /// Under `CI=true`, where a test that cannot run must fail.
    pub fn can_boot(options: &Options) -> bool {
        let Err(reason) = Self::check_machine(options) else { return true };
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
        let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread::current().name().unwrap_or("a test"));
        false
    }

    /// Returns once the API is ready and every node is Ready, labelled and can take pods.
    #[expect(clippy::needless_pass_by_value, reason = "options are built in the call")]
    pub fn boot(options: Options) -> Result<Self> {
        Self::check_machine(&options)?;
        let cluster = Self::assemble(&options)?;
        if options.mode == Mode::ApiOnly {
            cluster.wait_api_ready()?;
            cluster.wait_for_object(&["namespace/default", "namespace/kube-system"])?;
            return Ok(cluster);
        }

        let mut images = vec![Image::pause()?, Image::busybox()?];
        if options.mode == Mode::Kubeadm {
            for component in Component::ALL {
                images.push(component.image(&component.tag()?)?);
            }
        }
        if options.mode == Mode::KubeadmCluster {
            images.extend(of_release(Release::Older)?);
        }
        cluster.load_all(&images)?;
        let nodes = options.nodes.iter().map(|name| cluster.register(name)).collect::<Result<Vec<_>>>()?;
        if options.mode == Mode::KubeadmCluster {
            cluster.init_and_join(&nodes)?;
        } else {
            cluster.start_together(&nodes)?;
        }
        for namespace in ["default", "kube-system"] {
            cluster.wait_for_object(&[
                "--namespace",
                namespace,
                "serviceaccount/default",
                "configmap/kube-root-ca.crt",
            ])?;
        }
        Ok(cluster)
    }

    /// The folder with the log of every component. It goes with the cluster.
    pub fn logs_dir(&self) -> PathBuf {
        self.enclosure.dir().join("logs")
    }

    fn assemble(options: &Options) -> Result<Self> {
        let mode = options.mode;
        let kubeadm = (mode == Mode::Kubeadm).then(|| Kubeadm::new(&options.nodes)).transpose()?;
        let enclosure = Enclosure::create(options.has_namespaces)?;
        let authority = Authority::generate()?;
        let entrances = Entrances::new(&enclosure, &authority)?;

        let (control_plane, api) = if matches!(mode, Mode::Kubeadm | Mode::KubeadmCluster) {
            let api = entrances.balancer(kubeadm.iter().flat_map(Kubeadm::ports).map(api_server_at).collect());
            entrances.open_service(api.clone())?;
            (None, api)
        } else {
            let control_plane = ControlPlane::start(&enclosure, &authority, mode)?;
            let api = entrances.balancer(vec![control_plane.address]);
            (Some(control_plane), api)
        };
        let (api_forwarded, kubeconfig) = entrances.open_on_loopback(api.clone(), "admin", &authority)?;
        for port in kubeadm.iter().flat_map(Kubeadm::ports) {
            entrances.open_direct(port, &authority)?;
        }
        let lifecycle = (mode == Mode::KubeadmCluster).then(|| Lifecycle::new(api, &enclosure)).transpose()?;

        Ok(Self {
            mode,
            has_containerd_2: options.has_containerd_2,
            authority,
            api_forwarded,
            kubeconfig,
            kubectl: find_tool("kubectl")?,
            shelf: Shelf::create(enclosure.dir().join("images"))?,
            entrances,
            nodes: Lock::default(),
            control_plane,
            kubeadm,
            lifecycle,
            enclosure,
        })
    }

    /// The boot of nodes that hold their credentials from the start, and so need not join one by one.
    fn start_together(&self, nodes: &[Arc<Node>]) -> Result<()> {
        in_parallel(nodes, |node| self.power_on(node))?;
        if let Some(control_plane) = &self.control_plane {
            // A kubelet that finds no API backs off for longer than this takes.
            self.wait_api_ready()?;
            control_plane.start_controllers(&self.enclosure, &self.authority)?;
        }
        nodes.iter().try_for_each(|node| node.start_kubelet())?;
        if let Some(kubeadm) = &self.kubeadm {
            self.finish_kubeadm(kubeadm, nodes)?;
        }
        nodes.iter().try_for_each(|node| self.wait_node_ready(&node.name))
    }

    fn wait_for_object(&self, objects: &[&str]) -> Result<()> {
        wait_for(&objects.join(" "), PATIENCE, || self.kubectl(["get"].iter().chain(objects)).map(|_| Some(())))
    }
}

fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let workers: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
