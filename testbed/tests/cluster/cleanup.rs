//! A cluster leaves no trace on the machine, however its owner ends.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use testbed::{Cluster, Options, find_tool, run};

use crate::{eventually, pods};

/// What a kubelet, a container runtime or a CNI plugin would change if it could. Only the cgroups and mounts that they
/// would name are listed, as other software comes and goes on a user's machine.
const MACHINE_STATE: &str = "
    set -e
    ip -oneline link; ip -4 -brief address; ip -4 route show table all; ip netns list; uname -n
    cd /proc/sys
    set +e # The rest fail where they find nothing.
    grep -s . vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max* \
        net/ipv4/ip_forward net/ipv4/conf/*/proxy_arp net/ipv4/conf/*/route_localnet net/bridge/*
    find /sys/fs/cgroup -type d | grep -E 'kube|k8s|pod|runtime'
    grep -E 'cgroup|testbed|kubelet' /proc/self/mounts
    ls -d /etc/kubernetes /etc/cni /var/lib/kubelet /var/lib/cni /var/log/pods /opt/containerd /opt/testbed
    true";

fn machine_state() -> String {
    run(Command::new("sh").args(["-c", MACHINE_STATE])).unwrap()
}

/// `testbed up`, with a working directory and a TMPDIR of its own.
struct Owner {
    process: Child,
    home: TempDir,
}

impl Owner {
    fn up(nodes: usize) -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("tmp")).unwrap();
        let mut command = testbed(home.path());
        command.args(["up", &format!("--nodes={nodes}")]).stdout(Stdio::piped()).process_group(0);
        let mut owner = Self { process: command.spawn().unwrap(), home };
        let mut lines = BufReader::new(owner.process.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("make down")), "the cluster did not boot");
        owner
    }

    fn kubectl(&self) -> Command {
        let mut command = Command::new(find_tool("kubectl").unwrap());
        command.env("KUBECONFIG", self.home.path().join("target/testbed/kubeconfig")).env("HOME", self.home.path());
        command
    }

    /// The `/proc` folders of everything that descends from it.
    fn processes(&self) -> Vec<PathBuf> {
        let mut found = vec![PathBuf::from(format!("/proc/{}", self.process.id()))];
        let mut next = 0;
        while let Some(process) = found.get(next) {
            let tasks = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
            let children: String =
                tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
            found.extend(children.split_whitespace().map(|pid| Path::new("/proc").join(pid)));
            next += 1;
        }
        found
    }

    fn has_files(&self) -> bool {
        fs::read_dir(self.home.path().join("tmp")).unwrap().next().is_some()
    }

    fn assert_clean_after(mut self, signal: Signal) {
        let processes = self.processes();
        assert!(processes.len() > 5 && self.has_files());
        kill_process_group(Pid::from_child(&self.process), signal).unwrap();
        self.process.wait().unwrap();
        // A zombie, which is only waiting for the machine's init, has no executable.
        eventually("the processes to end", || !processes.iter().any(|process| process.join("exe").read_link().is_ok()));
        eventually("the files to go", || !self.has_files());
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn testbed(home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_testbed"));
    command.current_dir(home).env("TMPDIR", home.join("tmp"));
    command
}

#[test]
fn the_machine_is_unchanged_while_a_pod_runs_and_after_the_owner_is_killed() {
    if !Cluster::can_boot(&Options::default()) {
        return;
    }
    let before = machine_state();
    let owner = Owner::up(1);
    let manifest = owner.home.path().join("pod.json");
    fs::write(&manifest, pods::pod("idle", "sleep 1h").to_string()).unwrap();
    run(owner.kubectl().args(["apply", "--filename"]).arg(manifest)).unwrap();
    run(owner.kubectl().args(["wait", "pod/idle", "--for=condition=Ready", "--timeout=2m"])).unwrap();
    assert_eq!(machine_state(), before);

    owner.assert_clean_after(Signal::KILL);
    assert_eq!(machine_state(), before);
}

#[test]
fn ctrl_c_removes_the_cluster() {
    if Cluster::can_boot(&Options::default()) {
        Owner::up(0).assert_clean_after(Signal::INT);
    }
}

#[test]
fn down_returns_once_the_cluster_is_gone() {
    if !Cluster::can_boot(&Options::default()) {
        return;
    }
    let owner = Owner::up(0);
    let second = run(testbed(owner.home.path()).arg("up")).unwrap_err();
    assert!(second.to_string().contains("running already"), "{second}");

    assert!(run(testbed(owner.home.path()).arg("down")).unwrap().contains("gone"));
    assert!(!owner.has_files());
    assert!(run(testbed(owner.home.path()).arg("down")).unwrap().contains("No cluster"));
}
