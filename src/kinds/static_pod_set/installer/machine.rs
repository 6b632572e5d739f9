//! The installer's state machine. A node's [`State`] changes only through [`step`].
//!
//! ```text
//! Idle -> Staging -> Staged <-> Claimed -> Committing -> Idle
//!          ^ | ^-------/ \------------------^  |
//!          | +<-> Pulling                      |
//!          | v       v                         |
//!          Waiting <-+-------------------------/
//! ```
//!
//! From Committing on, the claim ends only when a report shows that the node has no swap in flight and no token
//! that a commit could still quote. Staging voids earlier tokens, so staging again is how anything is cancelled.

use crate::api::{Moment, NodeName, Refusal, Setback, SetbackReason, Silence};
use crate::kinds::static_pod_set::member::Member;
use crate::kinds::static_pod_set::objects::fresh_id;
use crate::kinds::static_pod_set::state::{Goal, State, Ticket, Work};
use crate::protocol::Standing;

pub(super) enum Event {
    /// Starts a new attempt, in place of any other.
    Begin(Goal),
    /// Nothing is wanted of the attempt any more.
    Cancel,
    /// The phase's pod has ended or been given up. `standing` is `None` unless the node has told it.
    Ended {
        answer: PodResult,
        standing: Option<Standing>,
    },
    /// The back-off is over, or what staging found is in doubt.
    Restage,
    Claim,
    /// Gives the claim back, because something now blocks the node.
    Release,
    /// Gives the claim back, with the API server's objection.
    EvictionRefused(String),
    Commit,
}

/// What came of a pod.
pub(super) enum PodResult {
    Staged(Ticket),
    NeedsPull { images: Vec<String>, trial: Option<String> },
    Pulled,
    PeersSilent { peers: Vec<NodeName>, message: String },
    Failed { reason: SetbackReason, message: String },
    Concluded,
}

/// What marks a new phase. Each gets its own id, so no pod's name is ever used for a second purpose.
struct Stamp {
    id: String,
    now: Moment,
}

pub(super) fn apply(member: &mut Member, event: Event) {
    let stamp = Stamp { id: fresh_id(&member.seen.set, member.name()), now: member.seen.now };
    member.set_state(step(member.state().clone(), event, stamp));
}

/// Whether a swap may still be under way, given what the node has just said.
fn may_be_swapping(state: &State, standing: Option<&Standing>) -> bool {
    match (standing, state) {
        (Some(standing), _) => *standing == Standing::InFlight,
        (None, State::Idle | State::Claimed { .. }) => false,
        (None, State::Unaccounted { .. } | State::Committing { .. }) => true,
        (
            None,
            State::Staging { inherited, .. }
            | State::Pulling { inherited, .. }
            | State::Staged { inherited, .. }
            | State::Waiting { inherited, .. },
        ) => *inherited,
    }
}

/// An event that means nothing in a state leaves it as it is.
fn step(state: State, event: Event, stamp: Stamp) -> State {
    let standing = if let Event::Ended { standing, .. } = &event { standing.as_ref() } else { None };
    let inherited = may_be_swapping(&state, standing);
    match (state, event) {
        (_, Event::Begin(goal)) => State::Staging { work: stamp.begin(goal), inherited },
        // Staging a removal writes nothing, voids the token and brings the verdict. It is committed only if wanted.
        (_, Event::Cancel) if inherited => State::Staging { work: stamp.begin(Goal::Remove), inherited },
        // No commit pod has been made for its token, so the node need not be asked.
        (_, Event::Cancel) => State::Idle,
        (
            State::Staging { work, .. } | State::Pulling { work, .. } | State::Committing { work, .. },
            Event::Ended { answer, .. },
        ) => answered(stamp.renew(work), answer, inherited),
        (State::Waiting { work, .. } | State::Staged { work, .. }, Event::Restage) => {
            State::Staging { work: stamp.renew(work), inherited }
        }
        (State::Staged { work, ticket, inherited: false }, Event::Claim) => {
            State::Claimed { work: stamp.renew(work), ticket }
        }
        (State::Claimed { work, ticket }, Event::Release) => {
            State::Staged { work: stamp.renew(work), ticket, inherited }
        }
        (State::Claimed { work, ticket }, Event::EvictionRefused(message)) => {
            let work = set_back(stamp.renew(work), SetbackReason::EvictionRefused, message);
            State::Staged { work, ticket, inherited }
        }
        (State::Staged { work, ticket, .. } | State::Claimed { work, ticket }, Event::Commit) => {
            State::Committing { work: stamp.renew(work), ticket }
        }
        (state, _) => state,
    }
}

fn answered(mut work: Work, answer: PodResult, inherited: bool) -> State {
    let wait = |work: Work, reason, message| State::Waiting {
        work: Work { images: Vec::new(), trial: None, ..set_back(work, reason, message) },
        inherited,
    };
    match answer {
        PodResult::Staged(ticket) => {
            let is_waiting = |reason: &SetbackReason| *reason == SetbackReason::Refused(Refusal::KubeadmAtWork);
            work.setback.take_if(|setback| setback.reason.is_preflight() || is_waiting(&setback.reason));
            State::Staged { work, ticket, inherited }
        }
        PodResult::NeedsPull { images, trial } => State::Pulling { work: Work { images, trial, ..work }, inherited },
        PodResult::Pulled => State::Staging { work, inherited },
        PodResult::PeersSilent { peers, message } => {
            work.silent_peers.retain(|peer| !peers.contains(peer));
            work.silent_peers.extend(peers);
            let count = work.silence.map_or(1, |before| before.count.saturating_add(1));
            work.silence = Some(Silence { count, time: work.since });
            wait(work, SetbackReason::PeersSilent, message)
        }
        PodResult::Failed { reason, message } => wait(work, reason, message),
        PodResult::Concluded if inherited => {
            wait(work, SetbackReason::PodLost, "the node has not given its verdict".into())
        }
        PodResult::Concluded => State::Idle,
    }
}

/// For work whose phase has just begun.
fn set_back(work: Work, reason: SetbackReason, message: String) -> Work {
    let count = work.setback.as_ref().map_or(1, |before| before.count.saturating_add(1));
    Work { setback: Some(Setback { reason, message, count, time: work.since }), ..work }
}

impl Stamp {
    fn begin(self, goal: Goal) -> Work {
        let Self { id, now: since } = self;
        Work {
            goal,
            id,
            since,
            images: Vec::new(),
            trial: None,
            silent_peers: Vec::new(),
            silence: None,
            setback: None,
        }
    }

    fn renew(self, work: Work) -> Work {
        Work { id: self.id, since: self.now, ..work }
    }
}
