//! Whether a set can spare the node of a Machine that is being deleted.

use crate::api::{ControlPlaneSet, ManagementState, NodeName, Strategy, Subject, labels};
use crate::common::Visibility;
use crate::common::machines::{MachineView, indexes};
use crate::kinds::static_pod_set::SetSnapshot;
use crate::kinds::static_pod_set::budget::{Peers, Shortfall};
use crate::kinds::static_pod_set::member::Member;
use crate::text;

const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
const BEHIND: &str = "does not run the revision that it should";

/// The node of a Machine, if that is one of the set's.
pub(super) fn member_of<'a>(seen: &SetSnapshot, machine: &'a MachineView) -> Option<&'a NodeName> {
    // A Node that registers anew is without an entry for a moment, and must not lose its hook meanwhile.
    machine.node.as_ref().filter(|node| {
        seen.nodes.contains_key(*node) || seen.set.status().members().any(|entry| entry.node_name == **node)
    })
}

/// The Machines that are being deleted, and the members that must do without them.
pub(super) struct Departures<'a> {
    pub seen: &'a SetSnapshot,
    /// In the order of their deletion.
    pub deleted: Vec<(&'a MachineView, &'a NodeName)>,
    members: Vec<Member<'a>>,
}

impl<'a> Departures<'a> {
    pub fn new(seen: &'a SetSnapshot) -> Self {
        let deleting = seen.fleet.iter().filter(|machine| machine.is_deleting());
        let mut deleted: Vec<_> = deleting.filter_map(|machine| Some((machine, member_of(seen, machine)?))).collect();
        deleted.sort_by_key(|(machine, _)| machine.deleted);
        let mut departures = Self { seen, deleted: deleted.clone(), members: Member::all(seen) };
        // Deleted before the hook was on, or released by hand: nothing holds its drain back.
        for (_, node) in deleted.iter().filter(|(machine, _)| !machine.is_gated_by(seen.set.name())) {
            departures.mark(node);
        }
        departures
    }

    pub fn leaving(&self) -> impl Iterator<Item = &'a NodeName> {
        self.members.iter().filter(|member| member.is_leaving).map(Member::name)
    }

    fn member(&self, node: &NodeName) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.name() == node)
    }

    fn is_leaving(&self, node: &NodeName) -> bool {
        self.member(node).is_some_and(|member| member.is_leaving)
    }

    /// Returns whether that is news.
    pub fn mark(&mut self, node: &NodeName) -> bool {
        let member = self.members.iter_mut().find(|member| member.name() == node);
        member.is_some_and(|member| !std::mem::replace(&mut member.is_leaving, true))
    }

    /// The peers that make up for the node, or else what its Machine waits for.
    pub fn clearance(&self, machine: &MachineView, node: &NodeName) -> Result<Peers<'_, 'a>, String> {
        let set = &self.seen.set;
        if set.management_state() == ManagementState::Unmanaged {
            return Err("waits because the set is Unmanaged; make it Managed, or unset spec.deletionGate".into());
        }
        if self.seen.visibility != Visibility::Visible {
            return Err("waits because the operator cannot see the set's pods".into());
        }
        if self.member(node).is_none() {
            return Err("waits for the node to become a member".into());
        }
        self.replacements(machine, node)?;

        let others: Vec<&NodeName> = self.leaving().filter(|other| *other != node).collect();
        let is_turn = others.len() < set.spec.rollout.allowance(self.members.len());
        if !is_turn && !self.is_leaving(node) && !self.is_dead(node) {
            return Err(format!(
                "waits for {} to go; delete that Node if its host is gone",
                text::list(others, ", ", 3)
            ));
        }
        self.budget(node)
    }

    fn budget(&self, node: &NodeName) -> Result<Peers<'_, 'a>, String> {
        // Dead nodes would otherwise wait for each other for ever, though their replacements serve. No ready guard is
        // on one, and an unready one is released to the drain.
        let is_superseded = |(machine, other): &&(&MachineView, &NodeName)| {
            self.is_dead(node) && self.is_dead(other) && self.successors(machine).any(|new| new.node.is_some())
        };
        let count = self.members.len().saturating_sub(self.deleted.iter().filter(is_superseded).count());
        let (floor, etcd) = (self.seen.set.floor(count), self.seen.set.etcd());
        // A member that has been removed stops. Any other node without a vote may be a learner that looks available.
        let running = self.members.len() - usize::from(self.member(node).is_some_and(|it| !it.is_available()));
        let needed = floor.max(etcd.map_or(0, |etcd| etcd.lasting_floor(running)));
        match Peers::without(node, &self.members, needed) {
            Ok(peers) => Ok(peers),
            Err(Shortfall::Members { .. }) if needed > floor => {
                Err("waits because etcd would lose its quorum for good; add or promote a member, or remove this one from etcd"
                    .into())
            }
            Err(Shortfall::Members { .. }) => Err(format!(
                "waits because minAvailable is {needed}; add a node, or lower it if no quorum needs that many"
            )),
            Err(shortfall) => Err(format!("waits because {shortfall}")),
        }
    }

    fn is_dead(&self, node: &NodeName) -> bool {
        self.member(node).is_some() && self.seen.nodes.get(node).is_some_and(|node| !node.ready)
    }

    /// Fails until every replacement that exists, or is sure to come, runs the current pod.
    fn replacements(&self, machine: &MachineView, node: &NodeName) -> Result<(), String> {
        let maker = self.maker(machine);
        // When a bad replacement is deleted, the Machine that it was to replace is a peer like any other.
        let newer = self.successors(machine).filter(|new| new.created >= machine.created);
        let by_hand = self.seen.fleet.iter().filter(|new| maker.is_none() && self.may_replace(machine, new));
        for new in newer.chain(by_hand) {
            let Err(mut why) = self.serves(new) else { continue };
            if why == BEHIND && self.is_dead(node) {
                why = format!(
                    "{BEHIND} (if {node} holds its update, bring that back, or delete the Node if its host is gone)"
                );
            }
            return Err(format!("waits for its replacement {}, which {why}", new.name));
        }
        // No third Machine is made for an index, so of two that are held, one must go without.
        let is_crowded = self.deleted.iter().any(|(other, node)| {
            other.uid != machine.uid
                && self.shares_index(machine, other)
                && other.is_gated_by(self.seen.set.name())
                && !self.is_leaving(node)
        });
        let is_awaited = self.successors(machine).next().is_none() && !is_crowded && !self.is_leaving(node);
        match maker {
            Some(maker) if is_awaited && !self.holds_surge(maker, node) => {
                Err(format!("waits for ControlPlaneSet {} to create its replacement", maker.name()))
            }
            _ => Ok(()),
        }
    }

    /// One made by hand may have any name, so it is known by its role and by when it comes.
    fn may_replace(&self, machine: &MachineView, new: &MachineView) -> bool {
        // Until node-status has given its Node an entry, the budget knows nothing of it.
        let is_arriving = new.node.as_ref().is_none_or(|node| {
            self.seen.nodes.contains_key(node) && (self.member(node).is_none() || Some(new.created) >= machine.deleted)
        });
        let is_viable = !new.is_deleting() && new.failure.is_none();
        machine.labels.contains_key(ROLE) && is_kin(machine, new) && is_viable && is_arriving
    }

    /// Whether this node is down, and so holds a Machine that has been replaced. Until that one goes, the maker has no
    /// room for another replacement, so each would wait for the other.
    fn holds_surge(&self, maker: &ControlPlaneSet, node: &NodeName) -> bool {
        let is_up = |node: &NodeName| self.member(node).is_some_and(Member::is_available);
        let is_updating = self.member(node).is_some_and(Member::is_claimed);
        let is_down = self.is_dead(node) || !(is_up(node) || is_updating);
        let is_held = |&(old, peer): &(&MachineView, &NodeName)| {
            old.is_selected_by(maker)
                && is_up(peer)
                && self.successors(old).filter_map(|new| new.node.as_ref()).any(is_up)
                && self.budget(peer).is_err()
        };
        maker.spec.strategy == Strategy::RollingUpdate && is_down && self.deleted.iter().any(is_held)
    }

    fn successors(&self, machine: &MachineView) -> impl Iterator<Item = &MachineView> {
        self.seen.fleet.iter().filter(move |new| !new.is_deleting() && self.shares_index(machine, new))
    }

    /// A ControlPlaneSet's selector need not mention the role, which therefore decides only where no set does.
    fn shares_index(&self, one: &MachineView, other: &MachineView) -> bool {
        if one.index().is_none() || one.index() != other.index() || one.namespace != other.namespace {
            return false;
        }
        let label = labels::CONTROL_PLANE_SET;
        if let (Some(first), Some(second)) = (one.labels.get(label), other.labels.get(label)) {
            return first == second;
        }
        let set = self.seen.fleet.control_planes.iter().find(|set| set.is_active() && one.is_selected_by(set));
        set.map_or_else(|| is_kin(one, other), |set| other.is_selected_by(set))
    }

    /// The set that fills this Machine's index.
    fn maker(&self, machine: &MachineView) -> Option<&ControlPlaneSet> {
        let (fleet, index) = (&self.seen.fleet, machine.index().filter(|_| machine.controller.is_none())?);
        fleet.control_planes.iter().map(AsRef::as_ref).find(|set| {
            set.is_active()
                && machine.is_selected_by(set)
                && indexes::wanted(set, fleet, set.records()).contains(&index)
        })
    }

    fn serves(&self, machine: &MachineView) -> Result<(), String> {
        if machine.failure.is_some() {
            return Err("has failed (delete it)".into());
        }
        let node = machine.node.as_ref().ok_or("has no Node yet")?;
        let Some(member) = self.member(node) else {
            return Err(format!("is no member (if that lasts, compare {node}'s labels with spec.nodeSelector)"));
        };
        member.availability().map_err(|why| why.to_string())?;
        let installed = &member.installation;
        if installed.is_stranded() || installed.current_hash != member.entry.desire.desired_hash {
            return Err(BEHIND.into());
        }
        Ok(())
    }
}

fn is_kin(one: &MachineView, other: &MachineView) -> bool {
    one.namespace == other.namespace && one.labels.get(ROLE) == other.labels.get(ROLE)
}
