//! Using, watching and interrupting the API server.

use std::{
    ffi::OsStr,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::Cluster;
use crate::{
    AuditEntry, AuditMark, During, Error, Result, audit,
    control_plane::ControlPlane,
    kubeconfig, process,
    wait::{PATIENCE, wait_for},
};

impl Cluster {
    /// An administrator's kubeconfig, which works from any process on this machine. The file is self-contained.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A new kubeconfig that acts as a service account, which must exist.
    pub fn kubeconfig_for(&self, namespace: &str, service_account: &str) -> Result<PathBuf> {
        let token = self.token_for(namespace, service_account)?;
        self.save_kubeconfig(&kubeconfig::with_token(self.api_forwarded, &self.authority, &token))
    }

    pub fn token_for(&self, namespace: &str, service_account: &str) -> Result<String> {
        let token = self.kubectl(["create", "token", service_account, "--namespace", namespace, "--duration=24h"])?;
        Ok(token.trim().to_owned())
    }

    /// kubectl as the administrator, to be given its arguments.
    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.enclosure.dir().join("kubectl-cache"));
        // The user's aliases and default flags would change what a test's arguments mean.
        command.env("KUBERC", "off");
        command
    }

    /// Returns kubectl's standard output. A failure carries its standard error.
    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        process::run(self.kubectl_command().args(args))
    }

    pub fn kubectl_with_input(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>, input: &str) -> Result<String> {
        process::run_with_input(self.kubectl_command().args(args), input)
    }

    /// Adds `--output=json` and parses the result.
    pub fn kubectl_json(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Value> {
        let output = process::run(self.kubectl_command().args(args).arg("--output=json"))?;
        serde_json::from_str(&output).map_err(|cause| Error::Json { what: "kubectl's output".to_owned(), cause })
    }

    /// `kubectl apply` of YAML or JSON.
    pub fn apply(&self, manifest: &str) -> Result<String> {
        self.kubectl_with_input(["apply", "--filename=-"], manifest)
    }

    pub fn wait_api_ready(&self) -> Result<()> {
        wait_for("the API server to be ready", PATIENCE, || {
            self.control_plane.as_ref().map_or(Ok(()), ControlPlane::ensure_running)?;
            self.kubectl(["get", "--raw=/readyz", "--request-timeout=5s"]).map(|_| Some(()))
        })
    }

    /// Saves a snapshot of etcd under a name.
    pub fn save_etcd(&self, name: &str) -> Result<()> {
        self.own_control_plane("save etcd")?.save_etcd(&self.enclosure, name)
    }

    /// Restores one, and restarts what Kubernetes says to restart: the control plane and the kubelets, but no pod.
    pub fn restore_etcd(&self, name: &str) -> Result<()> {
        let control_plane = self.own_control_plane("restore etcd")?;
        control_plane.restore_etcd(&self.enclosure, name)?;
        self.wait_api_ready()?;
        control_plane.start_controllers(&self.enclosure, &self.authority)?;
        self.node_names().iter().try_for_each(|node| self.restart_kubelet(node))
    }

    /// Kills the API server. etcd keeps running.
    pub fn stop_api_server(&self) -> Result<()> {
        self.own_control_plane("stop the API server")?.stop_api_server();
        Ok(())
    }

    /// Returns once it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        self.own_control_plane("start the API server")?.start_api_server(&self.enclosure)?;
        self.wait_api_ready()
    }

    /// Every request so far, but for the API server's own. An entry may appear a moment after its reply.
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        self.audit_log_since(AuditMark::default())
    }

    /// The present end of the audit log.
    pub fn audit_mark(&self) -> Result<AuditMark> {
        audit::mark(&self.audit_path()?)
    }

    pub fn audit_log_since(&self, mark: AuditMark) -> Result<Vec<AuditEntry>> {
        audit::read(&self.audit_path()?, mark)
    }

    pub(crate) fn save_kubeconfig(&self, content: &str) -> Result<PathBuf> {
        let write = || {
            let (mut file, path) = tempfile::NamedTempFile::with_suffix_in(".conf", self.enclosure.dir())?.keep()?;
            file.write_all(content.as_bytes()).map(|()| path)
        };
        write().during("write a kubeconfig")
    }

    fn audit_path(&self) -> Result<PathBuf> {
        self.own_control_plane("read the audit log").map(|_| self.enclosure.log("audit"))
    }

    fn own_control_plane(&self, action: &'static str) -> Result<&ControlPlane> {
        self.control_plane.as_ref().ok_or(Error::WrongMode { action, needs: "Options::nodes or Options::api_only" })
    }
}
