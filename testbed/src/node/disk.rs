//! What a node's disk holds before its first boot.

use std::{net::SocketAddr, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};

use super::{BIN, Node};
use crate::{During, Error, Mode, PAUSE_IMAGE, Result, family::Family, files, kubeconfig, pki::Authority};

/// What the boot script runs to get a kubelet.
const KUBELET_SERVICE: &str = "/opt/testbed/kubelet.sh";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const KUBELET_FLAGS: &str = "/var/lib/kubelet/flags";

pub fn install(node: &Node, authority: &Authority, api_server: SocketAddr) -> Result<()> {
    let write = |path: &str, content: &str| files::write(&node.path(Path::new(path)), content);
    let ip = node.port.ip();
    for folder in ["/etc/kubernetes/manifests", "/var/log"] {
        files::create_dir(&node.path(Path::new(folder)))?;
    }
    // Pods that run as other users must get through it, whatever the owner's umask.
    files::set_mode(&node.disk, 0o755)?;
    write("/init", include_str!("boot.sh"))?;
    write("/etc/passwd", "root:x:0:0:root:/:/bin/sh\n")?;
    write("/etc/group", "root:x:0:\n")?;
    write("/etc/hosts", &format!("127.0.0.1 localhost\n{ip} {}\n", node.name))?;
    write("/etc/resolv.conf", "")?;
    write("/etc/machine-id", &super::random_uuid()?.replace('-', ""))?;

    write("/etc/containerd/config.toml", &containerd_config())?;
    write("/etc/cni/net.d/10-pods.conflist", &cni_config(node).to_string())?;
    write_script(node, "runc-without-cgroups", include_str!("runc.sh"))?;

    if node.mode == Mode::KubeadmCluster {
        // `kubeadm reset` looks for containerd's socket there.
        symlink("../run", node.path(Path::new("/var/run"))).during(format_args!("link /var/run on {}", node.name))?;
        write(KUBELET_SERVICE, include_str!("kubelet.sh"))?;
        write_script(node, "systemctl", include_str!("systemctl.sh"))
    } else {
        configure_kubelet(node, authority, api_server)
    }
}

fn write_script(node: &Node, name: &str, content: &str) -> Result<()> {
    let path = node.path(&Path::new(BIN).join(name));
    files::write(&path, content)?;
    files::set_mode(&path, 0o755)
}

/// In place of `kubeadm join`.
fn configure_kubelet(node: &Node, authority: &Authority, api_server: SocketAddr) -> Result<()> {
    let write = |path: &str, content: &str| files::write(&node.path(Path::new(path)), content);
    let (ip, ips) = (node.port.ip(), node.port.node_ip_flag());
    let identity = authority.client(&format!("system:node:{}", node.name), "system:nodes")?;
    write("/etc/kubernetes/kubelet.conf", &kubeconfig::with_certificate(api_server, authority, &identity))?;
    write("/etc/kubernetes/pki/ca.crt", &authority.identity().certificate)?;
    authority.server("kubelet", vec![ip.to_string()])?.write(&node.path(Path::new("/var/lib/kubelet/pki/serving")))?;
    let mut config = kubelet_config();
    config["tlsCertFile"] = json!("/var/lib/kubelet/pki/serving.crt");
    config["tlsPrivateKeyFile"] = json!("/var/lib/kubelet/pki/serving.key");
    write(KUBELET_CONFIG, &format!("{config:#}\n"))?;
    write(KUBELET_SERVICE, "exec kubelet $(cat /var/lib/kubelet/flags)\n")?;
    // The label's default is the node's name, which may be longer than a label's value can be.
    write(
        KUBELET_FLAGS,
        &format!(
            "--config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf --node-ip={ips} \
             --hostname-override={} --node-labels=kubernetes.io/hostname={} --v=2\n",
            node.name,
            node.hostname()
        ),
    )
}

impl Node {
    pub fn reconfigure_kubelet(&self, change: &Value, flags: &str) -> Result<()> {
        let [config_file, flags_file] = [KUBELET_CONFIG, KUBELET_FLAGS].map(|path| self.path(Path::new(path)));
        let mut config: Value = serde_json::from_str(&files::read(&config_file)?)
            .map_err(|cause| Error::Json { what: format!("the kubelet's configuration on {}", self.name), cause })?;
        for (key, value) in change.as_object().into_iter().flatten() {
            config[key] = value.clone();
        }
        files::write(&config_file, format!("{config:#}\n"))?;
        files::write(&flags_file, format!("{} {flags}\n", files::read(&flags_file)?.trim_end()))
    }
}

fn containerd_config() -> String {
    format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "{BIN}/runc-without-cgroups"
"#
    )
}

fn cni_config(node: &Node) -> Value {
    let ranges: Vec<Value> = Family::all().iter().map(|it| json!([{ "subnet": node.port.pod_range(*it) }])).collect();
    json!({
        "cniVersion": "0.4.0",
        "name": "pods",
        "plugins": [{
            "type": "bridge",
            "isDefaultGateway": true,
            "ipam": { "type": "host-local", "ranges": ranges },
        }],
    })
}

/// Every interval keeps its default, so that timings measured here hold elsewhere.
pub fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "staticPodPath": "/etc/kubernetes/manifests",
        "authentication": { "x509": { "clientCAFile": "/etc/kubernetes/pki/ca.crt" } },
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        "makeIPTablesUtilChains": false,
        // Cgroups, swap, memory and disk are the machine's, and not for a node to manage or react to.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "localStorageCapacityIsolation": false,
        "evictionHard": { "memory.available": "0%" },
        "imageGCHighThresholdPercent": 100,
    })
}
