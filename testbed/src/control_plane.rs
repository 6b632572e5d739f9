//! A control plane of plain processes, beside the nodes, so that it outlives any of them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rcgen::KeyPair;

use crate::{
    During, Mode, Result, audit,
    enclosure::Enclosure,
    family::{Family, api_service, service_ranges},
    files, kubeconfig,
    lock::Lock,
    pki::{Authority, MASTERS},
    process::{self, Daemon},
    tools::find_tool,
    wait::{PATIENCE, wait_for},
};

pub struct ControlPlane {
    /// The API server's, on the cluster's network.
    pub address: SocketAddr,
    etcd: SocketAddr,
    etcd_peers: SocketAddr,
    mode: Mode,
    store: Lock<Option<Daemon>>,
    api_server: Lock<Option<Daemon>>,
    others: Lock<Vec<Daemon>>,
}

impl ControlPlane {
    /// Starts etcd and the API server, without waiting for them.
    pub fn start(enclosure: &Enclosure, authority: &Authority, mode: Mode) -> Result<Self> {
        write_configuration(enclosure, authority)?;
        enclosure.mount_memory("etcd")?;
        let local = |port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let [address, clients, peers] =
            if enclosure.has_namespaces { [api_service(), local(2379), local(2380)] } else { free_addresses()? };
        let control_plane = Self {
            address,
            etcd: clients,
            etcd_peers: peers,
            mode,
            store: Lock::default(),
            api_server: Lock::default(),
            others: Lock::default(),
        };
        control_plane.start_etcd(enclosure, "etcd")?;
        control_plane.start_api_server(enclosure)?;
        Ok(control_plane)
    }

    fn start_etcd(&self, enclosure: &Enclosure, directory: &str) -> Result<()> {
        let (clients, peers) = (self.etcd, self.etcd_peers);
        let flags = format!(
            "--data-dir={directory} --listen-client-urls=http://{clients} --advertise-client-urls=http://{clients}
             --listen-peer-urls=http://{peers} --initial-advertise-peer-urls=http://{peers}
             --initial-cluster=default=http://{peers}"
        );
        let mut etcd = enclosure.start("etcd", &words(&flags))?;
        // An API server that finds no etcd backs off for longer than etcd takes to start.
        wait_for("etcd to listen", PATIENCE, || {
            etcd.ensure_running()?;
            Ok(enclosure.network().connect(clients, PATIENCE).ok())
        })?;
        *self.store.lock() = Some(etcd);
        Ok(())
    }

    pub fn save_etcd(&self, enclosure: &Enclosure, name: &str) -> Result<()> {
        let endpoint = format!("--endpoints=http://{}", self.etcd);
        let save = [endpoint.as_str(), "snapshot", "save", name];
        process::run(enclosure.command(&find_tool("etcdctl")?)?.args(save)).map(drop)
    }

    /// Leaves the controllers stopped. It does not raise the resource version.
    pub fn restore_etcd(&self, enclosure: &Enclosure, name: &str) -> Result<()> {
        let (peers, directory) = (self.etcd_peers, format!("etcd/{name}"));
        let flags = format!(
            "snapshot restore {name} --data-dir={directory} --initial-advertise-peer-urls=http://{peers}
             --initial-cluster=default=http://{peers}"
        );
        self.stop_api_server();
        self.others.lock().clear();
        *self.store.lock() = None;
        // From 3.6 on, only etcdutl restores. Before 3.5 there is none.
        let client = find_tool("etcdctl")?.canonicalize().during("resolve etcdctl")?;
        let tool = Some(client.with_file_name("etcdutl")).filter(|tool| tool.exists()).unwrap_or(client);
        process::run(enclosure.command(&tool)?.args(words(&flags)))?;
        self.start_etcd(enclosure, &directory)?;
        self.start_api_server(enclosure)
    }

    pub fn start_api_server(&self, enclosure: &Enclosure) -> Result<()> {
        let mut api_server = self.api_server.lock();
        if api_server.is_some() {
            return Ok(());
        }
        // The size limit, in megabytes, keeps the audit log from ever being rotated under a reader.
        let mut flags = words(&format!(
            "--etcd-servers=http://{etcd} --secure-port={port} --advertise-address={bridge}
             --service-cluster-ip-range={services} --allow-privileged
             --tls-cert-file=pki/api-server.crt --tls-private-key-file=pki/api-server.key --client-ca-file=pki/ca.crt
             --kubelet-client-certificate=pki/kubelet-client.crt --kubelet-client-key=pki/kubelet-client.key
             --kubelet-preferred-address-types=InternalIP --authorization-mode=Node,RBAC
             --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=pki/tokens.pub --service-account-signing-key-file=pki/tokens.key
             --audit-policy-file=audit-policy.json --audit-log-path=logs/audit.log --audit-log-maxsize=100000",
            etcd = self.etcd,
            bridge = Family::first().bridge(),
            services = service_ranges(),
            port = self.address.port()
        ));
        if !enclosure.has_namespaces {
            flags.push(format!("--bind-address={}", self.address.ip()));
        }
        if self.mode == Mode::ApiOnly {
            // It would refuse every pod: no controller creates the `default` ServiceAccounts.
            flags.push("--disable-admission-plugins=ServiceAccount".to_owned());
        }
        *api_server = Some(enclosure.start("kube-apiserver", &flags)?);
        Ok(())
    }

    pub fn stop_api_server(&self) {
        *self.api_server.lock() = None;
    }

    /// Needs a ready API server: the controller manager gives up on any other.
    pub fn start_controllers(&self, enclosure: &Enclosure, authority: &Authority) -> Result<()> {
        for (program, flags) in [("kube-controller-manager", "--root-ca-file=pki/ca.crt"), ("kube-scheduler", "")] {
            let identity = authority.client(&format!("system:{program}"), MASTERS)?;
            let config = kubeconfig::with_certificate(api_service(), authority, &identity);
            files::write(&enclosure.dir().join(format!("{program}.conf")), config)?;
            // With a lease to lose, they would exit while a test has the API server stopped.
            let flags = format!("--kubeconfig={program}.conf --leader-elect=false --secure-port=0 {flags}");
            self.others.lock().push(enclosure.start(program, &words(&flags))?);
        }
        Ok(())
    }

    pub fn ensure_running(&self) -> Result<()> {
        self.store.lock().iter_mut().try_for_each(Daemon::ensure_running)?;
        self.api_server.lock().iter_mut().chain(self.others.lock().iter_mut()).try_for_each(Daemon::ensure_running)
    }
}

fn free_addresses() -> Result<[SocketAddr; 3]> {
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let find = || {
        let [a, b, c] = [listen()?, listen()?, listen()?];
        std::io::Result::Ok([a.local_addr()?, b.local_addr()?, c.local_addr()?])
    };
    find().during("find free ports on 127.0.0.1")
}

fn write_configuration(enclosure: &Enclosure, authority: &Authority) -> Result<()> {
    let pki = enclosure.dir().join("pki");
    let hosts = [api_service().ip(), Family::first().bridge(), Ipv4Addr::LOCALHOST.into()].map(|ip| ip.to_string());
    files::write(&pki.join("ca.crt"), authority.identity().certificate)?;
    authority.server("kube-apiserver", hosts.into())?.write(&pki.join("api-server"))?;
    authority.client("kube-apiserver-kubelet-client", MASTERS)?.write(&pki.join("kubelet-client"))?;
    let tokens = KeyPair::generate()?;
    files::write(&pki.join("tokens.key"), tokens.serialize_pem())?;
    files::write(&pki.join("tokens.pub"), tokens.public_key_pem())?;
    files::write(&enclosure.dir().join("audit-policy.json"), audit::policy().to_string())
}

fn words(flags: &str) -> Vec<String> {
    flags.split_whitespace().map(str::to_owned).collect()
}
