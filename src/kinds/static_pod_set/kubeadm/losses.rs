//! What a pod has now, and would not have if kubeadm wrote its manifest anew.

use std::collections::BTreeMap;

use super::wishes::Wishes;
use crate::api::NodeName;
use crate::kinds::static_pod_set::member::Member;
use crate::kubeadm::{Component, Config, NODE_IP, NODE_NAME, Settings, spell_out};
use crate::text;

/// Each with a reason for the condition.
pub(super) fn list(
    members: &[Member],
    wishes: &Wishes,
    config: &Config,
    component: Component,
    outsiders: &[NodeName],
) -> Vec<(&'static str, String)> {
    let name = component.name();
    let written = Settings::of(&spell_out(&config.pod(component), component, NODE_NAME, NODE_IP), component);
    let why = if outsiders.is_empty() {
        "kubeadm's configuration lacks that, so it would come back only once kubeadm has finished".into()
    } else {
        format!(
            "kubeadm's configuration is also for {}, which spec.nodeSelector leaves out",
            text::list(outsiders, ", ", 3)
        )
    };
    let uncarried = wishes.by_node.iter().map(|(node, settings)| (*node, settings.clone().beyond(&written)));
    let uncarried = grouped(uncarried).map(|(nodes, lost)| {
        ("NotCarried", format!("`kubeadm upgrade` would start {name} on {nodes} without {lost}; {why}"))
    });
    let by_hand =
        members.iter().filter_map(|member| Some((member.name(), by_hand(member, wishes, config, component)?)));
    let by_hand = grouped(by_hand).map(|(nodes, lost)| {
        let fix = "add that to the set, which then keeps it";
        ("EditedByHand", format!("`kubeadm upgrade` would drop {lost} from {name} on {nodes}; {fix}"))
    });
    let fileless = members.iter().filter(|member| member.lacks_shared_files()).map(|member| {
        (
            "FilesMissing",
            format!("{} has yet to get the files that kubeadm's manifest of {name} would mount", member.name()),
        )
    });
    uncarried.chain(by_hand).chain(fileless).collect()
}

/// What the node's pod has from neither the set nor kubeadm's configuration. `None` while the node is changing.
fn by_hand(member: &Member, wishes: &Wishes, config: &Config, component: Component) -> Option<Settings> {
    let is_at_rest = member.state().work().is_none()
        && member.installation.current_revision == member.seen.set.status().progress.stable_revision;
    let mirror = member.mirror.filter(|mirror| is_at_rest && member.is_expected(mirror))?;
    let (node, ip) = (member.name(), member.node?.ip.map(|ip| ip.to_string()).unwrap_or_default());
    let [running, written] = [&**mirror.kubeadm_spec.as_ref()?, &config.pod(component)]
        .map(|pod| Settings::of(&spell_out(pod, component, node.as_str(), &ip), component));
    let (mut lost, bare) = (running.cluster_wide(component).beyond(&written), config.without(component));
    // An entry that differs from the pod is a change that someone means the next upgrade to make.
    lost.flags.retain(|flag, _| !bare.sets(component, flag));
    // kubeadm passes these on from its own environment.
    lost.env.retain(|name, _| !name.to_lowercase().ends_with("_proxy"));
    // The set's own are judged apart. Only a list that is carried may have more in it than the set has put there.
    for (_, own) in wishes.by_node.iter().filter(|(of, _)| *of == node) {
        lost.flags.retain(|flag, _| !own.flags.contains_key(flag) || config.sets(component, flag));
        lost.env.retain(|name, _| !own.env.contains_key(name));
        lost.mounts.retain(|path, _| !own.mounts.contains_key(path));
    }
    Some(lost)
}

/// The nodes that lose the same things, and those things.
fn grouped<'a>(losses: impl Iterator<Item = (&'a NodeName, Settings)>) -> impl Iterator<Item = (String, String)> {
    let mut nodes: BTreeMap<String, Vec<&NodeName>> = BTreeMap::new();
    for (node, lost) in losses.filter(|(_, lost)| !lost.is_empty()) {
        nodes.entry(text::list(lost.names(), ", ", 12)).or_default().push(node);
    }
    nodes.into_iter().map(|(lost, nodes)| (text::list(nodes, ", ", 5), lost))
}
