//! Where a node stands in a rollout: what `attempt` and `targetRevision` in its entry mean together.

use crate::api::{Attempt, Finding, Installation, Moment, NodeName, Phase, Revision, Setback, Silence, Token};
use crate::protocol::Target;

/// What `targetRevision` holds during a removal.
const REMOVAL: Revision = Revision(0);

/// A state that has `inherited` is claimed when that is set: an earlier commit may have begun a swap, and the node has
/// yet to say how it ended.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Idle,
    /// Claimed, with no attempt that can be followed. Only an edit by hand leaves this, and staging clears it up.
    Unaccounted {
        target: Revision,
    },
    /// A pod writes the files, checks the node and voids every earlier token.
    Staging {
        work: Work,
        inherited: bool,
    },
    /// A pod makes the kubelet pull the images that staging missed, and judge what the new pod asks for.
    Pulling {
        work: Work,
        inherited: bool,
    },
    /// Ready for its turn.
    Staged {
        work: Work,
        ticket: Ticket,
        inherited: bool,
    },
    /// Counts as unavailable while its guard is evicted. No commit pod has been made, so the claim can be given back.
    Claimed {
        work: Work,
        ticket: Ticket,
    },
    /// A pod swaps the manifest and awaits the verdict.
    Committing {
        work: Work,
        ticket: Ticket,
    },
    /// Backs off after a setback.
    Waiting {
        work: Work,
        inherited: bool,
    },
}

/// What an attempt carries from phase to phase.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub goal: Goal,
    /// Ends the name of the phase's pod.
    pub id: String,
    /// When the phase began.
    pub since: Moment,
    /// Those that the kubelet was asked to pull since the last setback.
    pub images: Vec<String>,
    /// What it was asked to judge since then.
    pub trial: Option<String>,
    pub silent_peers: Vec<NodeName>,
    pub silence: Option<Silence>,
    pub setback: Option<Setback>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Goal {
    Install(Target),
    /// Run again what the node has run before, in whatever manifest its owner has written since.
    Restore(Target),
    Remove,
}

/// What staging hands to the commit.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    pub token: Token,
    pub finding: Finding,
    pub calls_kubelets: bool,
    pub holds_address: bool,
}

impl Goal {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Install(target) | Self::Restore(target) => Some(target),
            Self::Remove => None,
        }
    }

    /// Whether both leave the node with the same manifest, whatever its number.
    pub fn has_effect_of(&self, other: &Self) -> bool {
        self.target().map(|target| &target.hash) == other.target().map(|target| &target.hash)
    }
}

impl State {
    /// An attempt that lacks what its phase needs is taken for none, but its claim stands.
    pub fn decode(installation: &Installation) -> Self {
        let claim = installation.target_revision;
        let state = installation.attempt.clone().and_then(|attempt| Self::of(attempt, claim.is_some()));
        state.or(claim.map(|target| Self::Unaccounted { target })).unwrap_or(Self::Idle)
    }

    fn of(attempt: Attempt, inherited: bool) -> Option<Self> {
        let Attempt {
            id,
            revision,
            hash,
            restoring,
            phase,
            since,
            token,
            finding,
            calls_kubelets,
            holds_address,
            images,
            trial,
            silent_peers,
            silence,
            setback,
        } = attempt;
        let goal = match (revision, hash) {
            (Some(revision), Some(hash)) if restoring => Goal::Restore(Target { revision, hash }),
            (Some(revision), Some(hash)) => Goal::Install(Target { revision, hash }),
            (None, None) => Goal::Remove,
            _ => return None,
        };
        let work = Work { goal, id, since, images, trial, silent_peers, silence, setback };
        let ticket =
            token.zip(finding).map(|(token, finding)| Ticket { token, finding, calls_kubelets, holds_address });
        Some(match phase {
            Phase::Staging => Self::Staging { work, inherited },
            Phase::Pulling => Self::Pulling { work, inherited },
            Phase::Staged => Self::Staged { work, ticket: ticket?, inherited },
            Phase::Claimed => Self::Claimed { work, ticket: ticket? },
            Phase::Committing => Self::Committing { work, ticket: ticket? },
            Phase::Waiting => Self::Waiting { work, inherited },
        })
    }

    /// The entry's `attempt` and `targetRevision`.
    pub fn encode(&self) -> (Option<Attempt>, Option<Revision>) {
        let (work, phase, is_claimed) = match self {
            Self::Idle => return (None, None),
            Self::Unaccounted { target } => return (None, Some(*target)),
            Self::Staging { work, inherited } => (work, Phase::Staging, *inherited),
            Self::Pulling { work, inherited } => (work, Phase::Pulling, *inherited),
            Self::Staged { work, inherited, .. } => (work, Phase::Staged, *inherited),
            Self::Claimed { work, .. } => (work, Phase::Claimed, true),
            Self::Committing { work, .. } => (work, Phase::Committing, true),
            Self::Waiting { work, inherited } => (work, Phase::Waiting, *inherited),
        };
        let Work { goal, id, since, images, trial, silent_peers, silence, setback } = work.clone();
        let (revision, hash) = goal.target().map(|target| (target.revision, target.hash.clone())).unzip();
        let (token, finding) = self.ticket().map(|ticket| (ticket.token.clone(), ticket.finding)).unzip();
        let calls_kubelets = self.ticket().is_some_and(|ticket| ticket.calls_kubelets);
        let holds_address = self.ticket().is_some_and(|ticket| ticket.holds_address);
        let restoring = matches!(goal, Goal::Restore(_));
        let attempt = Attempt {
            id,
            revision,
            hash,
            restoring,
            phase,
            since,
            token,
            finding,
            calls_kubelets,
            holds_address,
            images,
            trial,
            silent_peers,
            silence,
            setback,
        };
        (Some(attempt), is_claimed.then(|| revision.unwrap_or(REMOVAL)))
    }

    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Idle | Self::Unaccounted { .. } => None,
            Self::Staging { work, .. }
            | Self::Pulling { work, .. }
            | Self::Staged { work, .. }
            | Self::Claimed { work, .. }
            | Self::Committing { work, .. }
            | Self::Waiting { work, .. } => Some(work),
        }
    }

    pub fn ticket(&self) -> Option<&Ticket> {
        match self {
            Self::Staged { ticket, .. } | Self::Claimed { ticket, .. } | Self::Committing { ticket, .. } => {
                Some(ticket)
            }
            _ => None,
        }
    }

    pub fn finding(&self) -> Option<Finding> {
        self.ticket().map(|ticket| ticket.finding)
    }

    pub fn setback(&self) -> Option<&Setback> {
        self.work()?.setback.as_ref()
    }
}
