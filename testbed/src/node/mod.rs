//! A node: a kubelet and containerd in namespaces of their own, with a folder for a disk.

mod disk;
mod packages;

use std::{
    ffi::OsStr,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

pub use self::{
    disk::kubelet_config,
    packages::{CNI_PLUGINS, RUNTIME},
};
use crate::{
    During, Error, Mode, Result,
    enclosure::Enclosure,
    files,
    lock::Lock,
    network::Port,
    pki::Authority,
    process::{self, ANNOUNCE, Daemon},
    shelf::Shelf,
    tools,
    wait::{PATIENCE, wait_for},
};

/// First on a node's PATH.
const BIN: &str = "/opt/testbed/bin";

pub struct Node {
    pub name: String,
    pub port: Port,
    mode: Mode,
    has_containerd_2: bool,
    disk: PathBuf,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    power: Option<Power>,
    isolated: bool,
    /// How many of the shelf's archives the disk has had. An image that a test removes stays away after a reboot.
    imported: usize,
}

struct Power {
    first_process: Daemon,
    boot_id: String,
}

impl Node {
    pub fn new(name: &str, port: Port, mode: Mode, has_containerd_2: bool, enclosure: &Enclosure) -> Self {
        let disk = enclosure.dir().join("disks").join(port.label());
        Self { name: name.to_owned(), port, mode, has_containerd_2, disk, state: Lock::default() }
    }

    pub fn path(&self, on_node: &Path) -> PathBuf {
        self.disk.join(on_node.strip_prefix("/").unwrap_or(on_node))
    }

    pub fn is_installed(&self) -> bool {
        self.disk.exists()
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().power.is_some()
    }

    pub fn install(&self, authority: &Authority, api_server: SocketAddr) -> Result<()> {
        disk::install(self, authority, api_server)
    }

    /// Boots as far as a container runtime that has all images. The kubelet waits for [`Self::start_kubelet`].
    pub fn power_on(&self, enclosure: &Enclosure, images: &Shelf) -> Result<()> {
        let mut state = self.state.lock();
        if state.power.is_some() {
            return Err(self.refusal("boot", "it is running; stop it first"));
        }
        let boot_id = random_uuid()?;
        let mut command = enclosure.enter()?;
        command.args(["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]);
        command.args(ANNOUNCE).arg("sh").arg(self.path(Path::new("/init")));
        command.arg(&self.disk).arg(images.dir()).arg(self.hostname()).arg(&boot_id);
        command.env("PROGRAMS", packages::list(self)?);
        let mut first_process = Daemon::spawn(&self.name, &mut command, enclosure.log(&self.port.label()))?;

        let root = PathBuf::from(format!("/proc/{}/root", first_process.pid()));
        wait_for(&format!("containerd on {}", self.name), PATIENCE, || {
            first_process.ensure_running()?;
            // Until the root has changed, a socket at this path would be the machine's own.
            let is_own_root = root.join("run/stand-ins").exists();
            Ok((is_own_root && root.join("run/containerd/containerd.sock").exists()).then_some(()))
        })?;
        enclosure.network().plug(self.port, first_process.pid())?;
        state.power = Some(Power { first_process, boot_id });
        enclosure.network().set_isolated(self.port, state.isolated)?;
        drop(state);
        self.import_new(images)
    }

    pub fn start_kubelet(&self) -> Result<()> {
        self.powered("start the kubelet of", |power| power.first_process.proceed())
    }

    pub fn power_off(&self, enclosure: &Enclosure) -> Result<()> {
        // The link goes first: dying processes would close their connections, which no power cut does.
        let mut state = self.state.lock();
        state.power.take().map_or(Ok(()), |_killed_on_drop| enclosure.network().unplug(self.port))
    }

    pub fn wipe(&self, enclosure: &Enclosure) -> Result<()> {
        self.power_off(enclosure)?;
        self.state.lock().imported = 0;
        if !self.is_installed() {
            return Ok(());
        }
        fs::remove_dir_all(&self.disk).during(format_args!("wipe the disk of {}", self.name))
    }

    pub fn restart_kubelet(&self) -> Result<()> {
        let pid = || process::run(self.command("cat")?.arg("/run/kubelet.pid"));
        self.powered("restart the kubelet of", |_| Ok(()))?;
        let old = wait_for(&format!("a kubelet on {}", self.name), PATIENCE, || pid().map(Some))?;
        process::run(self.command("sh")?.args(["-c", r#"kill "$0""#, old.trim()]))?;
        wait_for(&format!("a new kubelet on {}", self.name), PATIENCE, || {
            Ok(Some(pid()?).filter(|new| !new.is_empty() && *new != old).map(drop))
        })
    }

    pub fn set_isolated(&self, enclosure: &Enclosure, isolated: bool) -> Result<()> {
        let mut state = self.state.lock();
        state.isolated = isolated;
        state.power.as_ref().map_or(Ok(()), |_| enclosure.network().set_isolated(self.port, isolated))
    }

    /// What the kubelet reports as `status.nodeInfo.bootID` until the next power cut.
    pub fn boot_id(&self) -> Result<String> {
        self.powered("wait for", |power| Ok(power.boot_id.clone()))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        self.powered("run a command on", |power| power.command(program))
    }

    /// Imports what has come onto the shelf since the last time. A stopped node catches up when it boots.
    pub fn import_new(&self, images: &Shelf) -> Result<()> {
        let State { power: Some(power), imported, .. } = &mut *self.state.lock() else { return Ok(()) };
        for archive in images.archives().iter().skip(*imported) {
            power.import(archive)?;
            *imported += 1;
        }
        Ok(())
    }

    pub fn import(&self, archive: &str) -> Result<()> {
        self.powered("load an image onto", |power| power.import(archive))
    }

    fn powered<T>(&self, action: &'static str, work: impl FnOnce(&mut Power) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let power = state.power.as_mut().ok_or_else(|| self.refusal(action, "it is stopped; boot it first"))?;
        power.first_process.ensure_running()?;
        work(power)
    }

    pub fn refusal(&self, action: &'static str, reason: &'static str) -> Error {
        Error::Node { action, name: self.name.clone(), reason }
    }

    /// The name, cut to fit a host name and a label's value.
    fn hostname(&self) -> String {
        self.name.chars().take(63).collect::<String>().trim_end_matches(['.', '-']).to_owned()
    }
}

impl Power {
    fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = tools::command("nsenter")?;
        command.env("PATH", format!("{BIN}:{}", tools::SYSTEM_PATH));
        command.args(["--net", "--mount", "--pid", "--uts", "--ipc"]);
        command.arg(format!("--target={}", self.first_process.pid())).arg(program);
        Ok(command)
    }

    fn import(&self, archive: &str) -> Result<()> {
        let archive = format!("/mnt/images/{archive}");
        process::run(self.command("ctr")?.args(["--namespace=k8s.io", "images", "import", &archive])).map(drop)
    }
}

fn random_uuid() -> Result<String> {
    Ok(files::read(Path::new("/proc/sys/kernel/random/uuid"))?.trim().to_owned())
}
