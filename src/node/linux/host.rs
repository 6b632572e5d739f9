//! A real node, seen from one of our pods or from an administrator's shell.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use futures::future::join_all;
use if_addrs::Interface;
use prost::Message;
use ring::rand::{SecureRandom, SystemRandom};
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::disk::{LinuxDisk, resolve};
use super::{cri, etcd, jail, private, probes, procfs, runtime};
use crate::api::labels::Role;
use crate::api::{NodeName, Token, digest, labels};
use crate::manifest::container::items;
use crate::manifest::{Probe, ProbeAction, ProbeKind};
use crate::node::etcd::{Answer, Entry, EtcdHost, Fault, Identity, Launch, Listed};
use crate::node::{
    BootTime, Container, ContainerState, Disk, Error, FileFacts, Files, Host, LastWords, Memory, PathKind, Sandbox,
};
use crate::protocol::{FormatError, Peer, Site};

const RUNTIME_TIMEOUT: Duration = Duration::from_secs(15);
/// Long enough to resend one lost SYN.
const PEER_TIMEOUT: Duration = Duration::from_millis(1500);
/// The kubelet's `PodResources` service. Before 1.34 it also lists the pods that it has rejected.
const KUBELET_SOCKET: &str = "/var/lib/kubelet/pod-resources/kubelet.sock";
const KUBELET_TIMEOUT: Duration = Duration::from_secs(2);
const NAMESPACE_LABEL: &str = "io.kubernetes.pod.namespace";
const NAME_LABEL: &str = "io.kubernetes.pod.name";
const LOG_TAIL: u64 = 16 << 10;

pub struct Linux {
    site: Site,
    /// Where the node's root is.
    root: PathBuf,
    channel: OnceLock<Channel>,
    runtime: Runtime,
}

impl Linux {
    pub fn new(site: &Site, root: impl Into<PathBuf>) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::Runtime { operation: "connect", problem: error.to_string() })?;
        Ok(Self { site: site.clone(), root: root.into(), channel: OnceLock::new(), runtime })
    }

    /// A failure is not remembered: the runtime may be restarting.
    async fn channel(&self) -> Result<Channel, String> {
        if let Some(channel) = self.channel.get() {
            return Ok(channel.clone());
        }
        let channel = runtime::connect(&self.root, &self.site).await?;
        Ok(self.channel.get_or_init(|| channel).clone())
    }

    async fn ask<A: Message + Default + 'static>(
        &self,
        method: &'static str,
        question: impl Message + 'static,
    ) -> Result<A, String> {
        cri::call(self.channel().await?, method, question).await.map_err(|status| status.message().to_owned())
    }

    fn within<T>(&self, limit: Duration, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let late = |_| Err(format!("no answer in {} s", limit.as_secs()));
        self.runtime.block_on(async { timeout(limit, work).await.unwrap_or_else(late) })
    }

    fn call<A>(
        &self,
        operation: &'static str,
        method: &'static str,
        question: impl Message + 'static,
    ) -> Result<A, Error>
    where
        A: Message + Default + 'static,
    {
        self.within(RUNTIME_TIMEOUT, self.ask(method, question))
            .map_err(|problem| Error::Runtime { operation, problem })
    }

    /// What the kubelet calls the pod of a manifest with this name.
    fn pod_name(&self, name: &str) -> String {
        format!("{name}-{}", self.site.node)
    }

    fn exec(&self, container: &Container, command: &[String], probe: &Probe, limit: Duration) -> Result<(), String> {
        let timeout_seconds = probe.timeout.min(limit).as_secs().max(1).try_into().unwrap_or(i64::MAX);
        let exec = cri::Exec { container: container.id.clone(), command: command.to_vec(), timeout_seconds };
        let run = async { Ok(cri::call(self.channel().await?, "/runtime.v1.RuntimeService/ExecSync", exec).await) };
        // The runtime enforces the probe's timeout, from when the command starts.
        match self.within(probe.timeout.saturating_add(RUNTIME_TIMEOUT).min(limit), run)? {
            Ok(cri::ExecAnswer { exit_code: 0 }) => Ok(()),
            Ok(cri::ExecAnswer { exit_code }) => Err(format!("its command exited with code {exit_code}")),
            // The kubelet kills no container for a command that cannot be run.
            Err(status) if status.code() == Code::Unknown && probe.kind == ProbeKind::Liveness => Ok(()),
            Err(status) => Err(status.message().to_owned()),
        }
    }

    /// Where the kubelet would aim a probe that names no host.
    fn address(&self, sandbox: &Sandbox) -> Result<String, Error> {
        let id = cri::Text { value: sandbox.id.clone() };
        let answer: cri::SandboxStatusAnswer =
            self.call("find the pod's address", "/runtime.v1.RuntimeService/PodSandboxStatus", id)?;
        let own =
            answer.status.and_then(|status| status.network).map(|network| network.value).filter(|ip| !ip.is_empty());
        Ok(own.or(self.site.node_ip.map(|ip| ip.to_string())).unwrap_or("127.0.0.1".into()))
    }

    fn details(&self, container: &Container) -> Option<Value> {
        let question = cri::VerboseStatus { container: container.id.clone(), verbose: true };
        let answer: cri::VerboseAnswer =
            self.call("inspect a container", "/runtime.v1.RuntimeService/ContainerStatus", question).ok()?;
        serde_json::from_str(answer.details.get("info")?).ok()
    }

    fn image(&self, name: &str) -> Result<Option<cri::StoredImage>, Error> {
        let question = cri::ImageQuestion { image: Some(cri::Text { value: name.into() }) };
        let answer: cri::ImageAnswer =
            self.call("look for an image", "/runtime.v1.ImageService/ImageStatus", question)?;
        Ok(answer.image)
    }

    fn log_tail(&self, path: &str) -> Option<String> {
        let mut file = File::open(resolve(&self.root, path)?).ok()?;
        let start = file.metadata().ok()?.len().saturating_sub(LOG_TAIL);
        file.seek(SeekFrom::Start(start)).ok()?;
        let mut bytes = Vec::new();
        file.take(LOG_TAIL).read_to_end(&mut bytes).ok()?;
        // Each line is `<time> <stream> <F for a full line, P for a part> <text>`.
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().skip(usize::from(start > 0)).filter_map(|line| {
            match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
                [_, _, "P", part] => Some(part.to_owned()),
                [_, _, _, full] => Some(format!("{full}\n")),
                _ => None,
            }
        });
        Some(lines.collect())
    }
}

impl Host for Linux {
    fn sandboxes(&self) -> Result<Vec<Sandbox>, Error> {
        self.sandboxes_of(&self.site.set)
    }

    fn sandboxes_of(&self, name: &str) -> Result<Vec<Sandbox>, Error> {
        let labels = HashMap::from([
            (NAMESPACE_LABEL.to_owned(), self.site.namespace.clone()),
            (NAME_LABEL.to_owned(), self.pod_name(name)),
        ]);
        let question = cri::ListSandboxes { filter: Some(cri::SandboxFilter { labels: labels.clone() }) };
        let sandboxes: cri::Sandboxes =
            self.call("list pods", "/runtime.v1.RuntimeService/ListPodSandbox", question)?;
        let question = cri::ListContainers { filter: Some(cri::ContainerFilter { labels }) };
        let mut containers: cri::Containers =
            self.call("list containers", "/runtime.v1.RuntimeService/ListContainers", question)?;
        containers.items.sort_by_key(|container| container.created_at);
        let convert = |container: &cri::ListedContainer| Container {
            id: container.id.clone(),
            name: container.name.clone().unwrap_or_default().value,
            state: match container.state {
                cri::CONTAINER_RUNNING => ContainerState::Running,
                cri::CONTAINER_EXITED => ContainerState::Exited,
                _ => ContainerState::Starting,
            },
            image: container.image.clone(),
            age: (UNIX_EPOCH + Duration::from_nanos(container.created_at.unsigned_abs())).elapsed().unwrap_or_default(),
        };
        let sandboxes = sandboxes.items.into_iter().map(|sandbox| Sandbox {
            token: sandbox.annotations.get(labels::TOKEN).map(|token| token.as_str().into()),
            ready: sandbox.state == cri::SANDBOX_READY,
            containers: containers
                .items
                .iter()
                .filter(|container| container.sandbox == sandbox.id)
                .map(convert)
                .collect(),
            id: sandbox.id,
        });
        Ok(sandboxes.collect())
    }

    fn neighbours(&self) -> Result<Vec<Option<Role>>, Error> {
        let all: cri::Sandboxes =
            self.call("list pods", "/runtime.v1.RuntimeService/ListPodSandbox", cri::ListSandboxes { filter: None })?;
        let (site, own) = (&self.site, self.pod_name(&self.site.set));
        let ready = all.items.iter().filter(|pod| pod.state == cri::SANDBOX_READY).filter_map(|pod| {
            let is = |label: &str, value: &String| pod.labels.get(label) == Some(value);
            let role = pod.labels.get(labels::ROLE).filter(|_| is(labels::SET, &site.set));
            (!is(NAME_LABEL, &own) || !is(NAMESPACE_LABEL, &site.namespace))
                .then(|| role.and_then(|it| Role::parse(it)))
        });
        Ok(ready.collect())
    }

    fn has_admitted(&self, name: &str) -> Option<bool> {
        let socket =
            Endpoint::from_shared(format!("unix://{}", resolve(&self.root, KUBELET_SOCKET)?.display())).ok()?;
        let list = async { Ok(cri::call(socket.connect_lazy(), "/v1.PodResourcesLister/List", ()).await) };
        let pods: cri::AdmittedPods = self.within(KUBELET_TIMEOUT, list).ok()?.ok()?;
        Some(pods.items.iter().any(|pod| pod.name == self.pod_name(name) && pod.namespace == self.site.namespace))
    }

    fn probe(&self, sandbox: &Sandbox, container: &Container, probe: &Probe, limit: Duration) -> Result<(), String> {
        let host = || probe.host.clone().map_or_else(|| self.address(sandbox).map_err(|error| error.to_string()), Ok);
        let time = probe.timeout.min(limit);
        match &probe.action {
            ProbeAction::Tcp { port } => self.within(time, probes::tcp(&host()?, *port)).map(drop),
            ProbeAction::Grpc { port, service } => self.within(time, probes::grpc(&host()?, *port, service)),
            ProbeAction::Http { port, path, tls, headers } => {
                let tls = tls.then(probes::unverified_tls).transpose()?;
                self.within(time, probes::http(probes::Get { host: &host()?, port: *port, path, headers, tls }))
            }
            ProbeAction::Exec { command } => self.exec(container, command, probe, limit),
        }
    }

    fn last_words(&self, container: &Container) -> Option<LastWords> {
        let id = cri::Text { value: container.id.clone() };
        let answer: cri::ContainerStatusAnswer =
            self.call("inspect a container", "/runtime.v1.RuntimeService/ContainerStatus", id).ok()?;
        let status = answer.status?;
        Some(LastWords {
            exit_code: (status.state == cri::CONTAINER_EXITED).then_some(status.exit_code),
            log: self.log_tail(&status.log_path).unwrap_or_default() + &status.message,
        })
    }

    fn image_id(&self, image: &str) -> Result<Option<String>, Error> {
        Ok(self.image(image)?.map(|found| found.id))
    }

    fn image_digests(&self, image: &str) -> Result<Vec<String>, Error> {
        let names = self.image(image)?.into_iter().flat_map(|found| found.repo_digests);
        Ok(names.filter_map(|name| Some(name.split_once('@')?.1.into())).collect())
    }

    fn added_addresses(&self) -> Vec<IpAddr> {
        let mut all = if_addrs::get_if_addrs().unwrap_or_default();
        all.retain(|address| !address.is_link_local());
        // An address may have a label, such as eth0:1.
        let place = |address: &Interface| (address.name.split(':').next().map(String::from), address.ip().is_ipv4());
        let is_added = |address: &&Interface| all.iter().filter(|other| place(other) == place(address)).count() > 1;
        all.iter().filter(is_added).map(Interface::ip).collect()
    }

    fn program(&self) -> io::Result<Vec<u8>> {
        fs::read("/proc/self/exe")
    }

    fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<(), Error> {
        self.call(
            "stop the failed pod",
            "/runtime.v1.RuntimeService/StopPodSandbox",
            cri::Text { value: sandbox.id.clone() },
        )
    }

    fn path_kind(&self, path: &str) -> Option<PathKind> {
        Some(match fs::metadata(resolve(&self.root, path)?).ok()?.file_type() {
            kind if kind.is_dir() => PathKind::Directory,
            kind if kind.is_file() => PathKind::File,
            kind if kind.is_socket() => PathKind::Socket,
            kind if kind.is_char_device() => PathKind::CharDevice,
            kind if kind.is_block_device() => PathKind::BlockDevice,
            _ => PathKind::Other,
        })
    }

    fn read_file(&self, path: &str) -> Option<Vec<u8>> {
        LinuxDisk.read(&resolve(&self.root, path)?).ok().flatten()
    }

    fn file_facts(&self, path: &str) -> Option<FileFacts> {
        let file = fs::metadata(resolve(&self.root, path)?).ok().filter(fs::Metadata::is_file)?;
        let age = |seconds: i64, nanos: i64| {
            let time = Duration::new(seconds.try_into().ok()?, nanos.try_into().ok()?);
            UNIX_EPOCH.checked_add(time)?.elapsed().ok()
        };
        Some(FileFacts {
            bytes: file.len(),
            written: age(file.mtime(), file.mtime_nsec()).unwrap_or(Duration::MAX),
            changed: age(file.ctime(), file.ctime_nsec()).unwrap_or(Duration::MAX),
        })
    }

    fn list_directory(&self, path: &str, most: usize) -> Vec<String> {
        let entries = resolve(&self.root, path).and_then(|path| fs::read_dir(path).ok()).into_iter().flatten();
        let mut names: Vec<String> =
            entries.take(most).filter_map(|it| it.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    fn run_kubeadm(&self, program: &str, calls: &[Vec<String>], files: Files) -> Result<Files, String> {
        jail::run(program, calls, &files).map_err(|error| error.to_string())
    }

    fn private_files(&self, paths: &[String]) -> Option<Vec<Vec<u8>>> {
        private::private_files(&self.root, paths)
    }

    fn silent_peers(&self, peers: &[Peer], ports: &[u16]) -> Vec<NodeName> {
        let answers = async |peer: &Peer| {
            let Some(kubelet) = peer.kubelet else { return false };
            let mut ports = if ports.is_empty() { vec![kubelet.port()] } else { ports.to_vec() };
            ports.dedup();
            let tries =
                ports.iter().map(|&port| timeout(PEER_TIMEOUT, tokio::net::TcpStream::connect((kubelet.ip(), port))));
            join_all(tries).await.iter().any(|result| matches!(result, Ok(Ok(_))))
        };
        let answered = self.runtime.block_on(join_all(peers.iter().map(answers)));
        peers.iter().zip(answered).filter(|(_, answered)| !answered).map(|(peer, _)| peer.node.clone()).collect()
    }

    fn is_port_free(&self, port: u16) -> bool {
        let is_taken =
            |ip: IpAddr| TcpListener::bind((ip, port)).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
        !is_taken(Ipv4Addr::UNSPECIFIED.into()) && !is_taken(Ipv6Addr::UNSPECIFIED.into())
    }

    fn memory(&self, container: &Container) -> Option<Memory> {
        let (proc, pid) = (self.root.join("proc"), self.details(container)?["pid"].as_u64()?);
        Some(Memory {
            available: procfs::bytes(&proc.join("meminfo"), "MemAvailable:")?,
            used: procfs::bytes(&proc.join(format!("{pid}/status")), "VmRSS:")?,
        })
    }

    fn kubelet_started(&self) -> Option<BootTime> {
        procfs::kubelet().map(|(_, started)| started)
    }

    /// Its service manager starts it again.
    fn restart_kubelet(&self) -> Result<(), Error> {
        let (pid, _) = procfs::kubelet().ok_or(Error::Kubelet("no process is called kubelet".into()))?;
        // Killed, not asked: under Restart=on-failure a clean exit would be final.
        kill_process(pid, Signal::KILL).map_err(|error| Error::Kubelet(error.to_string()))
    }

    fn is_kubeadm_running(&self) -> bool {
        procfs::has_process(&self.root.join("proc"), "kubeadm")
    }

    fn etcd(&self) -> &dyn EtcdHost {
        self
    }

    fn now(&self) -> BootTime {
        procfs::now()
    }

    fn mint_token(&self) -> Result<Token, Error> {
        let mut seed = [0; 16];
        let failed = |_| FormatError::new("random bytes", "the kernel gave none");
        SystemRandom::new().fill(&mut seed).map_err(failed)?;
        Ok(digest(&seed)[..Token::LENGTH].into())
    }
}

impl EtcdHost for Linux {
    fn launch(&self, sandbox: &Sandbox, container: &Container) -> Option<Launch> {
        let info = self.details(container)?;
        let list = |key: &str| items(&info["runtimeSpec"]["process"][key]).filter_map(Value::as_str);
        let variables = list("env").filter_map(|variable| variable.split_once('='));
        let launch = Launch {
            words: list("args").map(String::from).collect(),
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            etcd: info["pid"].as_u64().and_then(|pid| procfs::command_below(&self.root.join("proc"), pid, "etcd")),
            address: self.address(sandbox).ok(),
        };
        Some(launch).filter(|launch| !launch.words.is_empty())
    }

    fn read_at(&self, path: &str, offset: u64, length: usize) -> Option<Vec<u8>> {
        // Opening a pipe would wait for ever.
        let mut file = File::open(resolve(&self.root, path).filter(|path| path.is_file())?).ok()?;
        file.seek(SeekFrom::Start(offset)).ok()?;
        let mut bytes = Vec::with_capacity(length);
        file.take(length as u64).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    fn ask(&self, urls: &[&str], identities: &[Identity]) -> Vec<Result<Answer, Fault>> {
        etcd::ask(urls, identities)
    }

    fn members(&self, url: &str, identities: &[Identity]) -> Result<Vec<Listed>, Fault> {
        etcd::members(url, identities)
    }

    fn hand_over(&self, url: &str, identities: &[Identity], successor: u64) -> Result<(), Fault> {
        etcd::hand_over(url, identities, successor)
    }

    fn entries(&self, url: &str, identities: &[Identity], range: [&[u8]; 2], most: u64) -> Result<Vec<Entry>, Fault> {
        etcd::entries(url, identities, range, most)
    }

    fn snapshot(
        &self,
        url: &str,
        identities: &[Identity],
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), Fault> {
        etcd::snapshot(url, identities, sink)
    }
}
