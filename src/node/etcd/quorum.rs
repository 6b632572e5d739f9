//! Whether etcd can do without this node's member, given what the members have just said.

use super::{Answer, Fault, Listed};
use crate::api::EtcdStatus;
use crate::protocol::Headcount;
use crate::text;

/// The member list without its learners, from one member's point of view.
pub(super) struct Roll {
    own: Answer,
    /// Each other voter, with its answer if it is current, or else what is wrong with it.
    others: Vec<(String, Result<Answer, String>)>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// With the member that should lead instead, if this one does.
    Spare { successor: Option<u64> },
    /// With the reason.
    Needed(String),
    /// No member serves, which an election would soon put right.
    NoQuorum,
}

impl Roll {
    /// `ask` gives the answers at some URLs, in order.
    pub fn call(own: Answer, listed: &[Listed], ask: impl FnOnce(&[&str]) -> Vec<Result<Answer, Fault>>) -> Self {
        let voters = || listed.iter().filter(|member| !member.is_learner && member.id != own.id);
        let urls: Vec<&str> = voters().flat_map(|member| &member.urls).map(String::as_str).collect();
        let mut answers = ask(&urls).into_iter();
        let hear = |member: &Listed| {
            let heard = answers.by_ref().take(member.urls.len()).map(|answer| match answer {
                // A member that advertises loopback, or a balancer, must not be counted on another's word.
                Ok(answer) if answer.id != member.id => Err("advertises a client URL that leads to another".into()),
                Ok(answer) if !answer.is_current => Err("has not caught up".into()),
                Ok(answer) => Ok(answer),
                Err(fault) => Err(format!("did not answer ({fault})")),
            });
            let name = if member.name.is_empty() { format!("{:x}", member.id) } else { member.name.clone() };
            (name, heard.min_by_key(Result::is_err).unwrap_or(Err("has never started".into())))
        };
        let others = voters().map(hear).collect();
        Self { own, others }
    }

    fn serving(&self) -> impl Iterator<Item = &Answer> {
        self.others.iter().filter_map(|(_, heard)| heard.as_ref().ok())
    }

    pub fn headcount(&self) -> Headcount {
        Headcount { voters: self.others.len() + 1, serving: self.serving().count() + usize::from(self.own.is_current) }
    }

    pub fn verdict(&self) -> Verdict {
        let Headcount { voters, serving } = self.headcount();
        let needed = EtcdStatus::needed(voters);
        if self.serving().count() >= needed {
            let best = self.serving().max_by_key(|answer| answer.applied);
            return Verdict::Spare { successor: best.filter(|_| self.own.leads()).map(|answer| answer.id) };
        }
        // One that lags still votes, so it is needed for as long as any other serves.
        if serving == 0 {
            return Verdict::NoQuorum;
        }
        let down = self.others.iter().filter_map(|(name, heard)| Some(format!("{name} {}", heard.as_ref().err()?)));
        Verdict::Needed(format!(
            "etcd needs {needed} of its {voters} members, and {}; bring that back, or if it is gone for good, run \
             `etcdctl member remove`",
            text::list(down, ", and ", 3)
        ))
    }
}

impl Answer {
    pub(super) fn leads(&self) -> bool {
        self.leader == Some(self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each member, this node's first: `L`eader, `u`p, `b`ehind, `d`ead, `n`ever started, `o`ther's
    /// address, `2` addresses of which the first is dead, or a lea`r`ner.
    fn verdict(members: &str) -> Verdict {
        let leader = members.find('L').map(|index| index as u64);
        let answer =
            |id: u64, state: char| Answer { id, leader, applied: id, is_current: state != 'b', ..Answer::default() };
        let listed = |(id, state): (u64, char)| {
            let urls = match state {
                'n' => vec![],
                '2' => vec![format!("d{id}"), format!("u{id}")],
                _ => vec![format!("{state}{id}")],
            };
            Listed { id, name: format!("m{id}"), urls, is_learner: state == 'r' }
        };
        let ask = |url: &&str| match url.split_at(1) {
            ("d", _) => Err(Fault::Other("refused".into())),
            ("o", _) => Ok(answer(0, 'u')),
            (state, id) => Ok(answer(id.parse().unwrap(), state.parse().unwrap())),
        };
        let all: Vec<Listed> = (0..).zip(members.chars()).map(listed).collect();
        Roll::call(answer(0, members.chars().next().unwrap()), &all, |urls| urls.iter().map(ask).collect()).verdict()
    }

    #[test]
    fn a_member_stops_only_if_a_quorum_of_the_voters_serves_without_it() {
        for members in ["uLu", "bLu", "u2L", "uLuu", "uLuud", "uLur", "L", "b", "Lr", "uL"] {
            assert_eq!(verdict(members), Verdict::Spare { successor: None }, "{members}");
        }
        for (members, why) in [
            ("uLd", "2 of its 3 members, and m2 did not answer (refused);"),
            ("uLb", "m2 has not caught up"),
            ("uLn", "m2 has never started"),
            ("uLo", "m2 advertises"),
            ("bLd", "m2 did not answer"),
            ("uLdr", "2 of its 3"),
            ("uLud", "3 of its 4"),
            ("uLudb", "3 of its 5"),
            ("Lb", "1 of its 2"),
        ] {
            let found = verdict(members);
            assert!(matches!(&found, Verdict::Needed(message) if message.contains(why)), "{members}: {found:?}");
        }
        for members in ["bdd", "bbb", "bd"] {
            assert_eq!(verdict(members), Verdict::NoQuorum, "{members}");
        }
    }

    #[test]
    fn a_leader_hands_over_to_the_voter_that_is_furthest() {
        for (members, successor) in [("Luu", 2), ("Luur", 2), ("Luuub", 3), ("Lu", 1)] {
            assert_eq!(verdict(members), Verdict::Spare { successor: Some(successor) }, "{members}");
        }
    }
}
