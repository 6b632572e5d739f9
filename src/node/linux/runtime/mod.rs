//! Finding the container runtime that the kubelet uses. A node may have others, and the sockets of dead ones.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prost::Message;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};

use super::cri;
use super::disk::{LinuxDisk, resolve};
use crate::api::labels;
use crate::manifest::yaml::as_the_kubelet_reads;
use crate::node::Disk;
use crate::protocol::{Order, Site};

const USUAL_SOCKETS: [&str; 5] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
];
/// Where kubeadm puts them. They are there while the kubelet is down, too.
const USUAL_CONFIGS: [&str; 2] = ["/var/lib/kubelet/instance-config.yaml", "/var/lib/kubelet/config.yaml"];
/// Finding the kubelet means reading about every process, which a guard should not do every two seconds for nothing.
const HEAD_START: Duration = Duration::from_millis(50);
/// A busy runtime is slow. This is short of the limit on a whole call, so that the error can say what was tried.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a runtime has running, from the least telling to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Runs {
    Nothing,
    OtherPods,
    OurPod,
}

/// The channel reconnects by itself when the runtime restarts.
pub(super) async fn connect(root: &Path, site: &Site) -> Result<Channel, String> {
    let is_in_pod = std::env::var_os(Order::VARIABLE).is_some();
    choose(root, site.paths.runtime_socket.as_deref(), &site.set, is_in_pod).await
}

async fn choose(root: &Path, given: Option<&str>, set: &str, is_in_pod: bool) -> Result<Channel, String> {
    let mut candidates = Candidates { root, seen: HashSet::new(), missing: Vec::new(), count: 0 };
    let start = async |(rank, name, socket): (usize, String, PathBuf)| {
        let answer = timeout(PATIENCE, ask(&socket, set, is_in_pod)).await;
        (rank, name, answer.unwrap_or_else(|_| Err(format!("no answer in {} s", PATIENCE.as_secs()))))
    };
    let known = given.into_iter().chain(USUAL_SOCKETS).map(String::from);
    let mut asked: FuturesUnordered<_> = candidates.add(known).into_iter().map(&start).collect();
    let (mut has_asked_kubelet, mut answered, mut tried) = (false, Vec::new(), Vec::new());
    loop {
        let next =
            if has_asked_kubelet { asked.next().await } else { timeout(HEAD_START, asked.next()).await.ok().flatten() };
        match next {
            Some((_, _, Ok((Runs::OurPod, channel)))) => return Ok(channel),
            // One runtime does run this very pod. While it restarts, another would say that the static pod is gone.
            Some((_, name, Ok(_))) if is_in_pod => tried.push(format!("{name} does not run this pod")),
            Some((rank, _, Ok((runs, channel)))) => answered.push(((runs, std::cmp::Reverse(rank)), channel)),
            Some((_, name, Err(problem))) => tried.push(format!("{name}: {problem}")),
            None if has_asked_kubelet => break,
            None => {
                has_asked_kubelet = true;
                asked.extend(candidates.add(kubelet_sockets(root)).into_iter().map(&start));
            }
        }
    }
    answered.into_iter().max_by_key(|(merit, _)| *merit).map(|(_, channel)| channel).ok_or_else(|| {
        tried.sort();
        tried.extend((!candidates.missing.is_empty()).then(|| format!("no {}", candidates.missing.join(" or "))));
        format!("cannot find the kubelet's runtime; if it is up, set spec.paths.runtimeSocket ({})", tried.join("; "))
    })
}

struct Candidates<'a> {
    root: &'a Path,
    seen: HashSet<PathBuf>,
    missing: Vec<String>,
    count: usize,
}

impl Candidates<'_> {
    /// Those of `names` that are there and are new, each with its rank and its place below the root.
    fn add(&mut self, names: impl IntoIterator<Item = String>) -> Vec<(usize, String, PathBuf)> {
        let mut new = Vec::new();
        for name in names {
            self.count += 1;
            match resolve(self.root, &name) {
                Some(socket) if self.seen.insert(socket.clone()) => new.push((self.count, name, socket)),
                None if !self.missing.contains(&name) => self.missing.push(name),
                _ => {}
            }
        }
        new
    }
}

async fn ask(socket: &Path, set: &str, only_ours: bool) -> Result<(Runs, Channel), String> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).map_err(|error| error.to_string())?;
    let channel = endpoint.connect_lazy();
    let filter = only_ours.then(|| cri::SandboxFilter { labels: [(labels::SET.into(), set.into())].into() });
    let answer: Sandboxes =
        cri::call(channel.clone(), "/runtime.v1.RuntimeService/ListPodSandbox", cri::ListSandboxes { filter })
            .await
            .map_err(|status| {
                if status.message().is_empty() { status.code().description() } else { status.message() }.to_owned()
            })?;
    let ready = answer.items.iter().filter(|sandbox| sandbox.state == cri::SANDBOX_READY);
    let is_ours = |sandbox: &Sandbox| sandbox.labels.get(labels::SET).is_some_and(|label| label == set);
    let runs = ready.map(|sandbox| if is_ours(sandbox) { Runs::OurPod } else { Runs::OtherPods }).max();
    Ok((runs.unwrap_or(Runs::Nothing), channel))
}

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = 1)]
    items: Vec<Sandbox>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(int32, tag = 3)]
    state: i32,
    #[prost(map = "string, string", tag = 5)]
    labels: HashMap<String, String>,
}

/// Every socket that a kubelet's command line or configuration names. Which one wins is for the sockets to show.
fn kubelet_sockets(root: &Path) -> Vec<String> {
    let (mut endpoints, mut configs) = (Vec::new(), USUAL_CONFIGS.map(String::from).to_vec());
    for process in fs::read_dir(root.join("proc")).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if !fs::read(process.join("comm")).is_ok_and(|name| name.trim_ascii() == b"kubelet") {
            continue;
        }
        let line = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        let words: Vec<&str> = line.split('\0').flat_map(|argument| argument.splitn(2, '=')).collect();
        for pair in words.windows(2) {
            match *pair {
                ["--container-runtime-endpoint", endpoint] => endpoints.push(endpoint.to_owned()),
                ["--config", file] => configs.push(file.into()),
                ["--config-dir", directory] => {
                    let names = resolve(root, directory).and_then(|found| LinuxDisk.list(&found).ok());
                    configs.extend(names.into_iter().flatten().map(|name| format!("{directory}/{name}")));
                }
                _ => {}
            }
        }
    }
    endpoints.extend(configs.iter().filter_map(|path| {
        let config = as_the_kubelet_reads(&LinuxDisk.read(&resolve(root, path)?).ok()??)?;
        config["containerRuntimeEndpoint"].as_str().map(String::from)
    }));
    let paths = endpoints.iter().map(|endpoint| endpoint.trim_start_matches("unix://"));
    paths.filter(|path| path.starts_with('/')).map(String::from).collect()
}

#[cfg(test)]
mod tests;
