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
    wishes: Option<&Wishes>,
    config: &Config,
    component: Component,
    outsiders: &[&NodeName],
) -> Vec<(&'static str, String)> {
    let (pod, name) = (config.pod(component), component.name());
    let written = Settings::of(&spell_out(&pod, component, NODE_NAME, NODE_IP), component);
    let each_node = || wishes.iter().flat_map(|wishes| &wishes.by_node);
    let why = if outsiders.is_empty() {
        "kubeadm's configuration lacks that, so it would come back only once kubeadm has finished".into()
    } else {
        format!(
            "kubeadm's configuration is also for {}, which spec.nodeSelector leaves out",
            text::list(outsiders, ", ", 3)
        )
    };
    let uncarried =
        grouped(each_node().map(|(node, settings)| (*node, settings.clone().beyond(&written)))).map(|(nodes, lost)| {
            ("NotCarried", format!("`kubeadm upgrade` would start {name} on {nodes} without {lost}; {why}"))
        });

    let by_hand =
        members.iter().filter(|member| wishes.is_some() && member.state().work().is_none()).filter_map(|member| {
            let (node, ip) = (member.name(), member.node?.ip.map(|ip| ip.to_string()).unwrap_or_default());
            let [running, written] =
                [&**member.mirror.filter(|mirror| member.is_expected(mirror))?.kubeadm_spec.as_ref()?, &pod]
                    .map(|pod| Settings::of(&spell_out(pod, component, node.as_str(), &ip), component));
            let mut lost = running.cluster_wide(component).beyond(&written);
            // An entry that differs from the pod is a change that someone means the next upgrade to make.
            let bare = config.without(component);
            lost.flags.retain(|flag, _| !bare.sets(component, flag));
            // The set's own have been judged above. Only a list may have more in it than the set has put there.
            for (_, own) in each_node().filter(|(of, _)| *of == node) {
                lost.flags.retain(|flag, _| !own.flags.contains_key(flag) || config.sets(component, flag));
                lost.env.retain(|name, _| !own.env.contains_key(name));
                lost.mounts.retain(|path, _| !own.mounts.contains_key(path));
            }
            // During a rollout the pod is ahead of the stable revision, which Upgradeable says anyway.
            let is_stable = member.installation.current_revision == member.seen.set.status().progress.stable_revision;
            is_stable.then_some((node, lost))
        });
    let by_hand = grouped(by_hand).map(|(nodes, lost)| {
        let fix = "add that to the set, which then keeps it";
        ("EditedByHand", format!("`kubeadm upgrade` would drop {lost} from {name} on {nodes}; {fix}"))
    });

    let fileless = members.iter().filter(|member| wishes.is_some_and(|it| it.has_files) && member.lacks_shared_files());
    let fileless = fileless.map(|member| {
        (
            "FilesMissing",
            format!("{} has yet to get the files that kubeadm's manifest of {name} would mount", member.name()),
        )
    });
    uncarried.chain(by_hand).chain(fileless).collect()
}

/// The nodes that lose the same things, and those things.
fn grouped<'a>(losses: impl Iterator<Item = (&'a NodeName, Settings)>) -> impl Iterator<Item = (String, String)> {
    let mut nodes: BTreeMap<String, Vec<&NodeName>> = BTreeMap::new();
    for (node, lost) in losses.filter(|(_, lost)| !lost.is_empty()) {
        nodes.entry(text::list(lost.names(), ", ", 12)).or_default().push(node);
    }
    nodes.into_iter().map(|(lost, nodes)| (text::list(nodes, ", ", 5), lost))
}
