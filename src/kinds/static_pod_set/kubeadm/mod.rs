//! kubeadm: keep the stable revision's flags, variables and mounts in kubeadm's configuration, and say what an upgrade
//! would lose all the same.
//!
//! Only the stable revision goes in. One that is still rolling out may yet fail, and would then fail every upgrade and
//! join too.

mod losses;
mod wishes;

use serde_json::json;

use self::wishes::Wishes;
use super::member::Member;
use super::{ConfigView, SetSnapshot};
use crate::api::conditions::{AS_EXPECTED, KUBEADM_DEGRADED, KUBEADM_UPGRADEABLE};
use crate::api::{Carriage, ManagementState};
use crate::common::Visibility;
use crate::common::revisions::Lookup;
use crate::engine::{Plan, Reconciler, Request, Verb};
use crate::kubeadm::{CONFIG_KEY, CONFIG_MAP, Component, Config, NAMESPACE};

pub(super) struct KubeadmReconciler;

impl Reconciler for KubeadmReconciler {
    const MANAGER: &'static str = "staticpod-kubeadm";
    const DEGRADED: &'static str = KUBEADM_DEGRADED;
    const OTHER_CONDITIONS: &'static [&'static str] = &[KUBEADM_UPGRADEABLE];
    type Snapshot = SetSnapshot;
    type Fields = Carriage;
    type Memory = ();

    fn plan(seen: &SetSnapshot, (): &(), plan: &mut Plan<Self>) {
        let (component, stable) = (Component::of(&seen.set), seen.set.status().progress.stable_revision);
        plan.withdraw(KUBEADM_DEGRADED);
        let (component, view) = match (component, &seen.kubeadm) {
            (Some(_), _) if seen.visibility != Visibility::Visible => return,
            (Some(_), Lookup::Unread) => return,
            (Some(component), Lookup::Found(view))
                if view.config.as_ref().is_ok_and(|it| it.writes(component)) || view.config.is_err() =>
            {
                (component, view)
            }
            // Nothing of kubeadm's will write this pod.
            _ => {
                plan.carried_revision = component.and(stable);
                return plan.withdraw(KUBEADM_UPGRADEABLE);
            }
        };
        match &view.config {
            Ok(config) => carry(seen, component, config, &view.resource_version, plan),
            Err(error) => {
                plan.carried_revision = stable;
                let message =
                    format!("`kubeadm upgrade` would start {} without the set's changes: {error}", seen.set.name());
                plan.condition(KUBEADM_UPGRADEABLE, false, "ConfigUnusable", &message);
            }
        }
    }
}

fn carry(seen: &SetSnapshot, component: Component, config: &Config, version: &str, plan: &mut Plan<KubeadmReconciler>) {
    let (members, bare) = (Member::all(seen), config.without(component));
    let stable = seen.set.status().progress.stable_revision;
    if seen.set.management_state() != ManagementState::Removed && stable.is_some_and(|it| seen.stored.is_unread(it)) {
        return;
    }
    let wishes = stable.and_then(|stable| Wishes::of(&members, seen.content(stable)?, &bare, component));
    // The configuration is every control-plane node's. Entries that are there already must not go stale all the same,
    // and a node that is joining is no member yet.
    let may_write = seen.outsiders.is_empty() || config.receipt(component).is_some();
    let is_managed = seen.set.management_state() == ManagementState::Managed;
    let wanted = match (seen.set.management_state(), &wishes) {
        (ManagementState::Removed, _) if seen.set.spec.eject_to.is_none() => Some(bare),
        (ManagementState::Managed, Some(_)) if members.iter().any(is_about_to_get_files) => None,
        (ManagementState::Managed, Some(wishes)) if may_write => Some(wishes.carried_by(&bare)),
        _ => Some(config.clone()),
    };
    match wanted.as_ref().filter(|wanted| *wanted != config).map(Config::text) {
        Some(Ok(text)) => {
            let edit = json!({"metadata": {"resourceVersion": version}, "data": {CONFIG_KEY: text}});
            let (watch, namespace) = (ConfigView::watch(), Some(NAMESPACE.into()));
            plan.send(Request { watch, namespace, name: CONFIG_MAP.into(), verb: Verb::Edit(edit) });
        }
        Some(Err(error)) => {
            plan.problems(KUBEADM_DEGRADED, &[("ConfigUnusable", format!("cannot write {CONFIG_MAP}: {error}"))]);
        }
        None if wanted.is_some() && is_managed => {
            if plan.carried_revision != stable
                && let Some(stable) = stable
            {
                plan.event("KubeadmConfigured", &format!("kubeadm's configuration is in step with revision {stable}"));
            }
            plan.carried_revision = stable;
        }
        None if seen.set.management_state() == ManagementState::Removed => plan.carried_revision = None,
        None => {}
    }
    if seen.set.management_state() == ManagementState::Removed {
        return plan.withdraw(KUBEADM_UPGRADEABLE);
    }
    let losses = match (&wishes, stable) {
        (Some(wishes), _) => losses::list(&members, wishes, config, component, &seen.outsiders),
        (None, Some(stable)) if !members.is_empty() => {
            vec![("NotCarried", format!("revision {stable} cannot be read, so kubeadm may lack it; make a new one"))]
        }
        (None, _) => Vec::new(),
    };
    match losses.first() {
        Some((reason, _)) => {
            let lines: Vec<&str> = losses.iter().map(|(_, line)| line.as_str()).collect();
            plan.condition(KUBEADM_UPGRADEABLE, false, reason, &crate::text::list(lines, "\n", 5));
        }
        None => plan.condition(KUBEADM_UPGRADEABLE, true, AS_EXPECTED, ""),
    }
}

/// Until it has them, a manifest that mounted them would not start there.
fn is_about_to_get_files(member: &Member) -> bool {
    member.lacks_shared_files()
        && member.is_node_ready()
        && member.entry.guarding.drift.is_none()
        && member.state().setback().is_none()
        && !member.seen.set.spec.rollout.skip_nodes.contains(member.name())
}
