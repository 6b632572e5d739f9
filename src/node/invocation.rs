//! How a control-plane component is called on this node.

use serde_json::Value;

use crate::kubeadm::{self, Component};
use crate::manifest::container::{self, Mounts};
use crate::manifest::flags::{self, Flags};
use crate::manifest::{Manifest, with_variables};
use crate::protocol::Site;

pub(super) struct Invocation {
    pub component: Component,
    /// With the node's name and address in place of their variables.
    pub pod: Value,
    pub flags: Flags,
}

impl Invocation {
    /// `None` unless the set is one of the components.
    pub fn of(site: &Site, manifest: &Manifest) -> Option<Self> {
        let component = Component::named(&site.namespace, &site.set)?;
        let ip = site.node_ip.map(|ip| ip.to_string()).unwrap_or_default();
        let pod = kubeadm::spell_out(manifest.as_value(), component, site.node.as_str(), &ip);
        Some(Self { component, flags: flags::read(container::main(&pod, component.name())), pod })
    }

    pub fn main(&self) -> &Value {
        container::main(&self.pod, self.component.name())
    }

    pub fn flag(&self, name: &str) -> Option<String> {
        Some(with_variables(self.flags.get(name)?.last()?, self.main())).filter(|value| !value.is_empty())
    }

    /// The items of a flag that takes a list, however often it is given.
    pub fn list(&self, name: &str) -> Vec<String> {
        let lists = self.flags.get(name).into_iter().flatten().map(|list| with_variables(list, self.main()));
        lists.flat_map(|list| list.split(',').map(String::from).collect::<Vec<_>>()).collect()
    }

    /// Where the node has the file that a flag names.
    pub fn on_node(&self, flag: &str) -> Option<String> {
        Mounts::of(&self.pod, self.main()).on_node(&self.flag(flag)?)
    }

    /// What starts an API server's keys in etcd, with a slash at each end.
    pub fn etcd_prefix(&self) -> String {
        format!("/{}/", self.flag("etcd-prefix").unwrap_or("registry".into()).trim_matches('/')).replace("//", "/")
    }

    /// Where the node has an API server's certificate for etcd, and its key.
    pub fn etcd_files(&self) -> Option<(String, String)> {
        self.on_node("etcd-certfile").zip(self.on_node("etcd-keyfile"))
    }
}
