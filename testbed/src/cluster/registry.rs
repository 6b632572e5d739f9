//! An image registry on the cluster's network, with TLS and a password.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{Cluster, Server};
use crate::{Image, Result, files, find_tool, process};

const PORT: u16 = 5000;
const LOGIN: &str = "tester:open-sesame";
/// The same, with bcrypt at its lowest cost.
const HTPASSWD: &str = "tester:$2b$04$nA.4NX8lq4b7jMu7DGw04u.hEM04LN2ME6gycLwfnaI.ZavwY5xz.\n";

/// The nodes trust its certificate, and lack its password.
pub struct Registry<'a> {
    cluster: &'a Cluster,
    dir: PathBuf,
    server: Option<Server>,
}

impl Cluster {
    /// A cluster has room for one.
    pub fn start_registry(&self) -> Result<Registry<'_>> {
        let (dir, address) = (self.enclosure.dir().join("registry"), Self::server_address(PORT));
        let authority = self.authority.identity().certificate;
        for node in self.node_names() {
            files::write(&self.node_path(&node, format!("/etc/containerd/certs.d/{address}/ca.crt"))?, &authority)?;
        }
        self.authority.server("registry", vec![address.ip().to_string()])?.write(&dir.join("serving"))?;
        let config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": dir.join("data") } },
            "auth": { "htpasswd": { "realm": "testbed", "path": dir.join("htpasswd") } },
            "http": { "addr": address, "tls": { "certificate": dir.join("serving.crt"), "key": dir.join("serving.key") } },
        });
        let contents = [
            ("ca.crt", authority),
            ("htpasswd", HTPASSWD.into()),
            ("registry.json", config.to_string()),
            ("config.json", Registry::login("")),
        ];
        contents.iter().try_for_each(|(name, content)| files::write(&dir.join(name), content))?;
        let mut registry = Registry { cluster: self, dir, server: None };
        registry.start()?;
        Ok(registry)
    }
}

impl Registry<'_> {
    /// The whole name of the repository or the image at `path`.
    pub fn name(path: &str) -> String {
        format!("{}/{path}", Cluster::server_address(PORT))
    }

    /// The password, as Docker's `config.json` holds it. A kubelet uses it only for the images below `path`.
    pub fn login(path: &str) -> String {
        json!({ "auths": { Self::name(path).trim_end_matches('/'): { "auth": BASE64_STANDARD.encode(LOGIN) } } })
            .to_string()
    }

    pub fn start(&mut self) -> Result<()> {
        let args = ["serve".into(), self.dir.join("registry.json").display().to_string()];
        self.server = Some(self.cluster.serve("docker-registry", &args, PORT)?);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// A command that reaches the registry, trusts it and has its password.
    pub fn client(&self, program: &Path) -> Command {
        let mut command = self.cluster.enclosure.network().command(program);
        command.env("DOCKER_CONFIG", &self.dir).env("SSL_CERT_FILE", self.dir.join("ca.crt"));
        command.env("HOME", &self.dir).env("NO_PROXY", "*").env("no_proxy", "*");
        command
    }

    /// Pushes an image to `path`, and returns its whole name.
    pub fn push(&self, image: &Image, path: &str) -> Result<String> {
        let (archive, name) = (self.dir.join("image.tar"), Self::name(path));
        image.write(&archive)?;
        process::run(self.client(&find_tool("crane")?).arg("push").arg(archive).arg(&name))?;
        Ok(name)
    }
}
