//! The four static pods that kubeadm writes, and what is special about their flags.

use serde_json::{Value, json};

use super::NAMESPACE;
use crate::api::StaticPodSet;
use crate::manifest::{container, flags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

pub const PROBES: [&str; 3] = ["startupProbe", "livenessProbe", "readinessProbe"];

impl Component {
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// Of its pod, its container and its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    pub fn named(namespace: &str, name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == name && namespace == NAMESPACE)
    }

    /// Whether a pod, or a template, has the labels by which kubeadm finds this component.
    pub fn labels(self, pod: &Value) -> bool {
        let labels = &pod["metadata"]["labels"];
        labels["tier"] == "control-plane" && labels["component"] == self.name()
    }

    /// The component whose pod the set runs. An overlay's name alone says so.
    pub fn of(set: &StaticPodSet) -> Option<Self> {
        Self::named(set.operand_namespace(), set.name())
            .filter(|component| set.spec.overlay.is_some() || component.labels(&set.spec.template))
    }

    /// The port that it serves on unless a flag says otherwise. `None` for etcd, of which no second copy can run.
    pub fn secure_port(self) -> Option<u16> {
        match self {
            Self::Etcd => None,
            Self::ApiServer => Some(6443),
            Self::ControllerManager => Some(10257),
            Self::Scheduler => Some(10259),
        }
    }

    /// Its place in kubeadm's configuration.
    pub(super) fn section(self) -> &'static str {
        match self {
            Self::Etcd => "/etcd/local",
            Self::ApiServer => "/apiServer",
            Self::ControllerManager => "/controllerManager",
            Self::Scheduler => "/scheduler",
        }
    }

    /// Whether kubeadm gives each node its own value, out of something other than the cluster's configuration.
    pub fn is_per_node(self, flag: &str) -> bool {
        match self {
            Self::ApiServer => ["advertise-address", "secure-port"].contains(&flag),
            Self::Etcd => {
                ["name", "advertise-client-urls", "listen-client-urls", "listen-peer-urls"].contains(&flag)
                    || ["initial-advertise-peer-urls", "initial-cluster", "initial-cluster-state"].contains(&flag)
            }
            Self::ControllerManager | Self::Scheduler => false,
        }
    }

    /// The part of a flag's value that kubeadm itself uses, to aim a probe or to write another flag. It expands no
    /// variable there.
    pub(super) fn part_read<'a>(self, flag: &str, value: &'a str) -> &'a str {
        match flag {
            "listen-client-urls" | "listen-peer-urls" => "",
            "listen-metrics-urls" => value.split(',').next().unwrap_or_default(),
            "bind-address" | "authorization-mode" | "flex-volume-plugin-dir" => value,
            _ if self.is_per_node(flag) => value,
            _ => "",
        }
    }

    /// The address at which kubeadm probes a pod with these flags, if a flag decides it. Null is the node's own.
    fn probed_host(self, flags: &flags::Flags) -> Option<Value> {
        let last = |flag: &str| flags.get(flag)?.last();
        match self {
            Self::ApiServer => None,
            Self::ControllerManager | Self::Scheduler => last("bind-address")
                .map(|host| if host == "0.0.0.0" || host == "::" { Value::Null } else { json!(host) }),
            Self::Etcd => {
                let url: http::Uri = last("listen-metrics-urls")?.split(',').next()?.parse().ok()?;
                Some(json!(url.host()?.trim_matches(['[', ']'])))
            }
        }
    }

    /// Points the probes where kubeadm would, after a change to the flags that it aims them by. A probe that pointed
    /// elsewhere under the flags `before` is someone's own, and stays.
    pub fn aim_probes(self, pod: &mut Value, before: &flags::Flags) {
        let Some(main) = container::main_mut(pod, self.name()) else { return };
        let Some((old, new)) = self.probed_host(before).zip(self.probed_host(&flags::read(main))) else { return };
        for probe in PROBES {
            let Some(get) = main.get_mut(probe).and_then(|probe| probe.get_mut("httpGet")) else { continue };
            if let (true, Some(get)) = (get["host"] == old, get.as_object_mut()) {
                get.remove("host");
                get.extend((!new.is_null()).then(|| ("host".into(), new.clone())));
            }
        }
    }
}
