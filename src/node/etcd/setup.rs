//! Whether a pod is a member of an etcd, and how that is configured.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::shell::{self, Shell, Variables};
use super::{Identity, Launch};
use crate::manifest::container::{Mounts, items};
use crate::manifest::{Manifest, with_variables, yaml};

/// Only a member has these, so they give away one that is started in a way that cannot be followed.
const TELLTALES: [&str; 2] = ["listen-peer-urls", "initial-advertise-peer-urls"];
/// The settings that name a certificate and its key, those likeliest to be meant for a client first.
const PAIRS: [(&str, &str); 5] = [
    ("etcdctl-cert", "etcdctl-key"),
    ("client-cert-file", "client-key-file"),
    ("cert-file", "key-file"),
    ("peer-client-cert-file", "peer-client-key-file"),
    ("peer-cert-file", "peer-key-file"),
];

/// By the names of etcd's flags.
type Settings = BTreeMap<String, String>;
/// Reads a file of the node.
pub(super) type Files<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

pub(super) struct Setup {
    pub container: String,
    pub image: String,
    /// `None` if they are in a file that the node does not have.
    settings: Option<Settings>,
    mounts: Mounts,
    /// Where the node reaches what listens on every address.
    address: Option<String>,
}

impl Setup {
    /// `launch` tells how the container of a name was started, if it runs.
    pub fn of(pod: &Manifest, launch: &dyn Fn(&str) -> Option<Launch>, files: Files) -> Option<Self> {
        let lasting = pod.containers().filter(|it| pod.services().any(|service| it["name"] == service.name));
        let found = lasting.filter_map(|container| {
            Self::of_container(pod.as_value(), container, launch(container["name"].as_str()?), files)
        });
        // A sidecar may have been given the member's variables.
        found.min_by_key(|(_, is_certain)| !is_certain).map(|(setup, _)| setup)
    }

    /// Also says whether the program itself was found.
    fn of_container(pod: &Value, container: &Value, launch: Option<Launch>, files: Files) -> Option<(Self, bool)> {
        let (mounts, image) = (Mounts::of(pod, container), container["image"].as_str().unwrap_or_default());
        let read = |path: &str| files(&mounts.on_node(path)?);
        let Launch { words, variables, etcd, address } = launch.unwrap_or_else(|| as_written(container, image));
        let mut shell = Shell::new(variables, &read);
        let followed = shell.run(&words);
        let arguments = etcd.map(|words| words.into_iter().skip(1).collect()).or(followed);
        let mut settings = of_variables(&shell.variables);
        settings.extend(of_flags(arguments.as_deref().unwrap_or(&words)));
        match &arguments {
            Some(arguments) if shell::is_member(arguments) => {}
            None if TELLTALES.iter().any(|name| settings.contains_key(*name)) => {}
            _ => return None,
        }
        // With a file, etcd ignores every other flag and variable.
        let settings = match settings.get("config-file") {
            Some(path) => read(path).and_then(|text| of_file(&text)),
            None => Some(settings),
        };
        let address = if pod["spec"]["hostNetwork"] == true { Some(LOOPBACK.into()) } else { address };
        let container = container["name"].as_str()?.into();
        Some((Self { container, image: image.into(), settings, mounts, address }, arguments.is_some()))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.settings.as_ref()?.get(name).map(String::as_str)
    }

    /// Where the node can reach this very member. What it advertises may lead to a balancer.
    pub fn urls(&self) -> Result<Vec<String>, &'static str> {
        self.settings.as_ref().ok_or("its config-file is not in a volume, or cannot be read")?;
        let reachable = |url: &str| {
            let (scheme, rest) = url.trim().split_once("://").filter(|(scheme, _)| scheme.starts_with("http"))?;
            let (host, port) = rest.rsplit_once(':')?;
            let host = match host {
                "" | "0.0.0.0" | "[::]" => self.address.as_deref()?,
                "localhost" => LOOPBACK,
                other => other.trim_matches(['[', ']']),
            };
            // The node's own loopback would lead to some other etcd.
            let is_hidden = (host.starts_with("127.") || host == "::1") && self.address.as_deref() != Some(LOOPBACK);
            let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
            (!is_hidden).then(|| format!("{scheme}://{host}:{port}"))
        };
        let listed = self.get("listen-client-urls").unwrap_or("http://localhost:2379");
        let urls: Vec<String> = listed.split(',').filter_map(reachable).collect();
        if urls.is_empty() { Err("none of its listen-client-urls can be reached from the node") } else { Ok(urls) }
    }

    pub fn identities(&self, files: Files) -> Vec<Identity> {
        // kubeadm keeps one for this purpose beside the authority's.
        let beside =
            |name: &str| Some(Path::new(self.get("trusted-ca-file")?).with_file_name(name).to_str()?.to_owned());
        let kubeadms = beside("healthcheck-client.crt").zip(beside("healthcheck-client.key"));
        let named =
            PAIRS.iter().filter_map(|(certificate, key)| Some((self.get(certificate)?.into(), self.get(key)?.into())));
        let read = |path: String| files(&self.mounts.on_node(&path)?);
        let identity = |(certificate, key)| Some(Identity { certificate: read(certificate)?, key: read(key)? });
        kubeadms.into_iter().chain(named).filter_map(identity).collect()
    }

    /// The member's database, as a path of the node.
    pub fn database(&self) -> Option<String> {
        self.mounts.on_node(&format!("{}/member/snap/db", self.get("data-dir")?))
    }

    pub fn election_timeout(&self) -> Duration {
        Duration::from_millis(self.get("election-timeout").and_then(|millis| millis.parse().ok()).unwrap_or(1000))
    }
}

const LOOPBACK: &str = "127.0.0.1";

/// What the manifest alone says. The entrypoint of an image called etcd is taken to be etcd.
fn as_written(container: &Value, image: &str) -> Launch {
    let list = |key: &str| items(&container[key]).filter_map(Value::as_str).map(|it| with_variables(it, container));
    let mut words: Vec<String> = list("command").chain(list("args")).collect();
    let is_etcds = image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()) == Some("etcd");
    if is_etcds && words.first().is_none_or(|first| first.starts_with('-')) {
        words.insert(0, "etcd".into());
    }
    let variable = |it: &Value| Some((it["name"].as_str()?.into(), with_variables(it["value"].as_str()?, container)));
    Launch { words, variables: items(&container["env"]).filter_map(variable).collect(), ..Launch::default() }
}

fn of_variables(variables: &Variables) -> Settings {
    let setting = |(name, value): (&String, &String)| {
        let name = name.strip_prefix("ETCD_").or(name.starts_with("ETCDCTL_").then_some(name))?;
        (!value.is_empty()).then(|| (name.to_lowercase().replace('_', "-"), value.clone()))
    };
    variables.iter().filter_map(setting).collect()
}

/// Go takes one dash or two, and a value after `=` or as the next word.
fn of_flags(words: &[String]) -> Settings {
    let setting = |(index, word): (usize, &String)| {
        let flag = word.strip_prefix('-')?.trim_start_matches('-');
        let next = || Some((flag, words.get(index + 1).filter(|next| !next.starts_with('-'))?.as_str()));
        flag.split_once('=').or_else(next).map(|(name, value)| (name.into(), value.into()))
    };
    words.iter().enumerate().filter_map(setting).collect()
}

fn of_file(text: &[u8]) -> Option<Settings> {
    let file = yaml::as_the_kubelet_reads(text).filter(Value::is_object)?;
    let sections = [("", &file), ("", &file["client-transport-security"]), ("peer-", &file["peer-transport-security"])];
    let mut settings = Settings::new();
    for (prefix, section) in sections {
        for (name, value) in section.as_object().into_iter().flatten() {
            let value = value.as_str().map(String::from).or(value.as_u64().map(|number| number.to_string()));
            settings.extend(value.filter(|value| !value.is_empty()).map(|value| (format!("{prefix}{name}"), value)));
        }
    }
    Some(settings)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const URL: &str = "https://10.0.0.1:1";
    const FLAGS: &str = "--listen-client-urls=https://10.0.0.1:1 --data-dir=/data --cert-file=/c/crt --key-file=/c/key";

    fn files(path: &str) -> Option<Vec<u8>> {
        let text = match path.strip_prefix("/node/c/")? {
            "etcd.yaml" => format!(
                "listen-client-urls: {URL}\ndata-dir: /data\nclient-transport-security: {{cert-file: /c/crt, key-file: /c/key}}"
            ),
            "run" => format!("#!/bin/sh\netcd --version # it's logged\nexec /bin/etcd \\\n  {FLAGS}"),
            "env" => format!("export ETCD_LISTEN_CLIENT_URLS='{URL}'\nETCD_DATA_DIR=/data"),
            "loop" => "#!/bin/sh\n/c/loop; /c/loop".into(),
            name @ ("crt" | "key") => name.into(),
            _ => return None,
        };
        Some(text.into())
    }

    fn pod(mut container: Value) -> Value {
        container["name"] = json!("main");
        container["volumeMounts"] = json!([{"name": "c", "mountPath": "/c"}, {"name": "d", "mountPath": "/data/"}]);
        let volumes = ["c", "d"].map(|name| json!({"name": name, "hostPath": {"path": format!("/node/{name}")}}));
        json!({"spec": {"hostNetwork": true, "containers": [container], "volumes": volumes}})
    }

    fn written(pod: Value) -> Option<Setup> {
        Setup::of(&pod.into(), &|_| None, &files)
    }

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[track_caller]
    fn assert_understood(setup: Option<Setup>, what: &Value) {
        let setup = setup.unwrap_or_else(|| panic!("not recognised: {what}"));
        assert_eq!(setup.urls(), Ok(vec![URL.into()]), "{what}");
        assert_eq!(setup.database().unwrap(), "/node/d/member/snap/db", "{what}");
        let pairs: Vec<_> = setup.identities(&files).into_iter().map(|it| [it.certificate, it.key].concat()).collect();
        assert_eq!(pairs, [b"crtkey"], "{what}");
    }

    #[test]
    fn etcd_is_understood_however_it_is_written() {
        let env = |url: &str| {
            let all =
                [("LISTEN_CLIENT_URLS", url), ("DATA_DIR", "/data"), ("CERT_FILE", "/c/crt"), ("KEY_FILE", "/c/key")];
            all.map(|(name, value)| json!({"name": format!("ETCD_{name}"), "value": value}))
        };
        let script = |text: &str| json!({"command": ["/bin/bash", "-euo", "pipefail", "-c", text]});
        for container in [
            json!({"command": words(&format!("etcd {FLAGS}"))}),
            json!({"command": ["/opt/etcd-v3.5.1"], "args": words(&FLAGS.replace('=', " ").replace("--", "-"))}),
            json!({"image": "r.io:5000/etcd:3.6.4@sha256:00", "args": words(FLAGS)}),
            json!({"image": "etcd", "env": env(URL)}),
            json!({"command": ["etcd", "--listen-client-urls=$(AT)"], "env": ([&env("http://no:1")[..], &[json!({"name": "AT", "value": URL})]].concat())}),
            json!({"command": ["/hidden.sh", "--listen-peer-urls=x"], "env": env(URL)}),
            json!({"command": words("etcd --config-file /c/etcd.yaml --data-dir=/ignored")}),
            json!({"command": ["etcd"], "env": [{"name": "ETCD_CONFIG_FILE", "value": "/c/etcd.yaml"}]}),
            json!({"command": words(&format!("tini -- gosu etcd etcd {FLAGS}"))}),
            json!({"command": ["/c/run"]}),
            json!({"command": ["sh", "/c/run"]}),
            script(&format!("echo etcd $(date) && exec ionice -c2 etcd {FLAGS}")),
            script(". /c/env; D=/c\nif true; then ETCD_KEY_FILE=${K:-/c/key} etcd --cert-file \"$D/crt\"; fi"),
        ] {
            assert_understood(written(pod(container.clone())), &container);
        }
    }

    #[test]
    fn the_running_process_shows_what_the_manifest_hides() {
        let hidden = pod(json!({"image": "store:1"}));
        let launch =
            Launch { words: words("/start"), etcd: Some(words(&format!("etcd {FLAGS}"))), ..Launch::default() };
        assert_understood(Setup::of(&hidden.clone().into(), &|_| Some(launch.clone()), &files), &hidden);
        assert!(written(hidden).is_none());
    }

    #[test]
    fn its_clients_and_proxies_are_not_members() {
        for line in [
            "kube-apiserver --etcd-servers=https://a:2379",
            "etcd grpc-proxy start",
            "etcd gateway start",
            "etcdctl snapshot save /var/lib/etcd",
            "pd-server --initial-cluster=a=b",
            "ls /var/lib/etcd",
            "/c/loop",
        ] {
            for command in [json!(words(line)), json!(["sh", "-c", line])] {
                assert!(written(pod(json!({"image": "etcd:3.6.4", "command": command}))).is_none(), "{command}");
            }
        }
    }

    #[test]
    fn the_member_is_preferred_to_a_sidecar_with_its_variables() {
        let mut pod = pod(json!({"command": ["etcd"]}));
        let sidecar =
            json!({"name": "ctl", "command": ["sleep"], "env": [{"name": "ETCD_LISTEN_PEER_URLS", "value": "x"}]});
        pod["spec"]["containers"].as_array_mut().unwrap().insert(0, sidecar);
        assert_eq!(written(pod).unwrap().container, "main");
    }

    #[test]
    fn only_addresses_that_lead_to_this_member_are_used() {
        for (is_on_host, flag, expected) in [
            (true, "--name=a", Some("http://127.0.0.1:2379")),
            (
                true,
                "--listen-client-urls=unix://a:1,https://0.0.0.0:2,http://[::1]:3",
                Some("https://127.0.0.1:2 http://[::1]:3"),
            ),
            (false, "--listen-client-urls=http://127.0.0.1:1,http://[::]:2", Some("http://[fd00::9]:2")),
            (false, "--name=a", None),
            (true, "--config-file=/in/the/image", None),
        ] {
            let mut pod = pod(json!({}));
            pod["spec"]["hostNetwork"] = json!(is_on_host);
            let launch =
                Launch { words: words(&format!("etcd {flag}")), address: Some("fd00::9".into()), ..Launch::default() };
            let setup = Setup::of(&pod.into(), &|_| Some(launch.clone()), &files).unwrap();
            assert_eq!(setup.urls().ok().map(|urls| urls.join(" ")).as_deref(), expected, "{flag}");
        }
    }
}
