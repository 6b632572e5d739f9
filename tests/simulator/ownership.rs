//! What a node may do to files that the operator did not write, judged by what the administrator has ever allowed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use static_pod_operator::api::{
    Adoption, ContentHash, DriftPolicy, FailureOutcome, ManagementState, StaticPodSet, Token,
};
use static_pod_operator::protocol::{Commit, Order, Outcome, Task};
use static_pod_operator::revision::Content;

use crate::hand::{Change, Place};
use crate::journal::Journal;
use crate::machine::{Author, Definition, Machine};

/// A machine's serial and a set's name.
type Key = (u64, String);

fn key(machine: &Machine, set: &str) -> Key {
    (machine.serial, set.into())
}

/// A node, just before a step of a task.
pub struct Before {
    pub manifest: Option<Rc<Definition>>,
    drift: Vec<Change>,
    /// For a stage: whether the manifest had passed its gate.
    was_proven: bool,
    /// For a stage that finds someone else's manifest on a node that is new to the set.
    meeting: Option<Meeting>,
}

#[derive(Clone)]
struct Meeting {
    manifest: Rc<Definition>,
    /// The staged content, if the manifest runs the same pod.
    equals: Option<ContentHash>,
}

impl Before {
    pub fn of(machine: &Machine, order: &Order, content: Option<&Content>) -> Self {
        let set = &order.site.set;
        let (manifest, drift) = (machine.manifests.get(set).cloned(), machine.drift(set).cloned().collect());
        let payload = if let Task::Stage(stage) = &order.task { stage.payload.as_ref() } else { None };
        let Some((payload, content)) = payload.zip(content) else {
            return Self { manifest, drift, was_proven: false, meeting: None };
        };
        let meeting = manifest.clone().filter(|live| live.hash.is_none() && !machine.knows(set)).map(|manifest| {
            let rendered = content.render(&payload.facts, &order.site.paths).unwrap();
            Meeting { equals: (rendered.pod["spec"] == manifest.pod["spec"]).then_some(rendered.hash), manifest }
        });
        let state = machine.state(set);
        let was_proven = state.in_flight().is_none()
            && state.failure().is_none_or(|failure| failure.outcome != FailureOutcome::LeftInPlace);
        Self { manifest, drift, was_proven, meeting }
    }
}

/// An order may be carried out long after the spec has changed, so no permission is ever taken back.
#[derive(Clone, Default)]
pub struct Ownership {
    may_replace: BTreeSet<String>,
    may_repair: BTreeSet<String>,
    pub may_remove: BTreeSet<String>,
    meetings: BTreeMap<Key, Meeting>,
    /// The pods that have read damaged files, and must restart though their content is the same.
    mended: BTreeSet<Key>,
    /// The adopted manifest that a swap has replaced, and must fall back to.
    displaced: BTreeMap<Key, (Token, Rc<Definition>)>,
}

impl Ownership {
    pub fn follow(&mut self, set: &StaticPodSet) {
        let name = |is_allowed: bool| is_allowed.then(|| set.name().to_owned());
        self.may_replace.extend(name(set.spec.adoption == Adoption::Replace));
        self.may_repair.extend(name(set.spec.drift == DriftPolicy::Repair));
        self.may_remove
            .extend(name(set.spec.management_state == ManagementState::Removed || !set.spec.remove_from.is_empty()));
    }

    pub fn excuse(&mut self, machine: &Machine, set: &str) {
        self.displaced.remove(&key(machine, set));
    }

    /// `outcome` is the task's, if it has ended with one.
    pub fn after_step(
        &mut self,
        machine: &Machine,
        order: &Order,
        before: &Before,
        outcome: Option<&Outcome>,
        journal: &Journal,
    ) {
        let (name, set) = (&machine.name, &order.site.set);
        let may_repair = self.may_repair.contains(set);
        for change in &before.drift {
            let (path, lasts) = (change.path.display(), change.lasts(machine));
            match (&change.place, &order.task) {
                (Place::Copy, _) => assert!(lasts, "drift: the stray {path} on {name} is touched"),
                (Place::Volume(_), Task::Stage(_)) => {
                    assert!(lasts || may_repair || !before.was_proven, "drift: {path} on {name} is mended unasked");
                    if may_repair {
                        self.mended.insert(key(machine, set));
                    }
                    if !lasts {
                        journal.event("file repaired", format_args!("{path} on {name}"));
                    }
                }
                _ => {}
            }
        }
        let Some(meeting) = &before.meeting else { return };
        self.meetings.insert(key(machine, set), meeting.clone());
        match (outcome, meeting.equals.is_some()) {
            (None | Some(Outcome::Error(_)), _) => {}
            (Some(Outcome::Concluded), true) => journal.event("equal manifest adopted", name),
            (Some(outcome), true) => panic!("adoption: the manifest on {name} is equal, and yet: {outcome:?}"),
            (Some(Outcome::Refused { .. }), false) => journal.count("different manifest refused"),
            (Some(outcome), false) => {
                assert!(
                    self.may_replace.contains(set),
                    "adoption: the manifest on {name} differs, and yet: {outcome:?}"
                );
            }
        }
    }

    /// The commit has replaced or removed the manifest.
    pub fn after_commit(&mut self, machine: &Machine, set: &str, order: &Commit, before: &Before, journal: &Journal) {
        let (name, key, after) = (&machine.name, key(machine, set), machine.manifests.get(set));
        let (may_repair, was_mended) = (self.may_repair.contains(set), self.mended.contains(&key));
        self.displaced.remove(&key);
        assert!(after.is_none_or(|after| after.author == Author::Operator), "the manifest on {name} lacks our marks");
        assert!(before.drift.iter().all(|change| change.place != Place::Copy), "drift: {name} swaps beside a stray");
        let met = |bytes: &Rc<[u8]>| self.meetings.get(&key).filter(|met| met.manifest.bytes == *bytes);
        let Some(old) = &before.manifest else {
            for deleted in before.drift.iter().filter_map(|change| change.before.as_ref()) {
                let may_return = met(deleted).is_none() || may_repair || self.may_remove.contains(set);
                assert!(may_return, "drift: the adopted manifest that was moved away on {name} is replaced unasked");
                journal.event("deleted manifest replaced", name);
            }
            return;
        };
        let meeting = met(&old.bytes);
        let equals = meeting.and_then(|met| met.equals.as_ref());
        match old.author {
            Author::Operator => {}
            _ if equals.is_some() => journal.count("adopted manifest updated"),
            _ if meeting.is_some() && self.may_replace.contains(set) => journal.count("different manifest replaced"),
            Author::Editor if may_repair => journal.count("edit repaired"),
            author => panic!("the manifest of the {author:?} on {name} is overwritten unasked"),
        }
        let Some(after) = after else { return };
        let content = if old.author == Author::Operator { old.hash.as_ref() } else { equals };
        assert!(content != after.hash.as_ref() || was_mended, "invariant 4: {name} restarts for nothing");
        if old.author == Author::Stranger && order.gate.may_fall_back && !self.may_remove.contains(set) {
            self.displaced.insert(key, (order.token.clone(), old.clone()));
        }
    }

    pub fn after_watchdog(&mut self, machine: &Machine, set: &str, before: &Definition, journal: &Journal) {
        let (name, after) = (&machine.name, &machine.manifests[set]);
        // Under Repair, an edit that a later stage has taken over is no longer its author's.
        let is_ours = before.author != Author::Editor || self.may_repair.contains(set);
        assert!(is_ours || after.bytes == before.bytes, "drift: a watchdog overwrites the edit on {name}");
        if machine.has_watchdog() {
            return;
        }
        let Some((token, original)) = self.displaced.remove(&key(machine, set)) else { return };
        if machine.state(set).failure().is_some_and(|failure| failure.token == token) {
            assert!(after.bytes == original.bytes, "adoption: {name} does not fall back to the adopted manifest");
            journal.event("fell back to the adopted manifest", name);
        }
    }
}
