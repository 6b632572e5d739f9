//! Where a rollout stands, for any kind of workload.

use std::collections::BTreeMap;

use serde::Serialize;

use super::problems::{once, without_repeat};
use super::table::{one_line, or_dash, table};
use crate::api::conditions::DEGRADED;
use crate::api::{Condition, NodeName, Revision};
use crate::text;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub kind: &'static str,
    pub name: String,
    pub state: RolloutState,
    pub summary: String,
    pub latest_revision: Option<Revision>,
    pub stable_revision: Option<Revision>,
    pub pinned_revision: Option<Revision>,
    /// What is wrong now, without the inertia of `Degraded`.
    pub problems: Vec<String>,
    pub nodes: Vec<Row>,
    /// A ControlPlaneSet has these instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RolloutState {
    /// The status is older than the last edit, of the spec or of an input.
    Pending,
    RollingOut,
    /// It waits for a person, a window or another set.
    Paused,
    /// Everything that the spec asks for is done, which under `maxUpdated` is not every node.
    Complete,
    /// The latest revision has failed.
    Halted,
    /// Nothing will happen until someone acts.
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub node: NodeName,
    pub revision: Option<Revision>,
    pub desired_revision: Option<Revision>,
    pub health: Health,
    /// `None` where no guard is wanted.
    pub guard: Option<Health>,
    /// What the node does or waits for. Empty if it is done.
    pub activity: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MachineRow {
    pub index: u32,
    pub machine: String,
    pub node: Option<NodeName>,
    pub health: Health,
    pub outdated: bool,
    /// What is done about its index.
    pub activity: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Health {
    Ready,
    NotReady,
    Updating,
    Starting,
    NodeNotReady,
    Deleting,
    Absent,
    Unknown,
}

/// For [`Overview::problems`].
pub fn problems(conditions: &[Condition]) -> Vec<String> {
    let is_problem = |said: &&Condition| said.kind != DEGRADED && said.kind.ends_with(DEGRADED) && said.is_true();
    once(&conditions.iter().filter(is_problem).map(|said| said.message.clone()).collect::<Vec<_>>(), &[])
}

impl MachineRow {
    fn cells(&self) -> [String; 6] {
        let template = if self.outdated { "Outdated" } else { "Current" };
        let (index, health) = (self.index.to_string(), format!("{:?}", self.health));
        [index, self.machine.clone(), or_dash(self.node.as_ref()), health, template.into(), self.activity.clone()]
    }
}

impl Row {
    fn revisions(&self) -> String {
        match (self.revision, self.desired_revision) {
            (None, Some(desired)) => format!("none -> {desired}"),
            (Some(current), Some(desired)) if current != desired => format!("{current} -> {desired}"),
            (current, _) => or_dash(current),
        }
    }

    fn cells(&self, problems: &[String]) -> [String; 5] {
        let guard = or_dash(self.guard.map(|guard| format!("{guard:?}")));
        [
            self.node.to_string(),
            self.revisions(),
            format!("{:?}", self.health),
            guard,
            without_repeat(&self.activity, problems).into(),
        ]
    }
}

impl Overview {
    pub fn headline(&self, colour: bool) -> String {
        let code = match self.state {
            RolloutState::Complete => 32,
            RolloutState::Halted | RolloutState::Blocked => 31,
            RolloutState::Pending | RolloutState::RollingOut | RolloutState::Paused => 33,
        };
        let state = if colour { format!("\x1b[1;{code}m{:?}\x1b[0m", self.state) } else { format!("{:?}", self.state) };
        let pin = self.pinned_revision.map(|pinned| format!(" (pinned to the content of revision {pinned})"));
        format!("{}: {state}: {}{}", one_line(&self.name), one_line(&self.summary), pin.unwrap_or_default())
    }

    pub fn text(&self, colour: bool) -> String {
        let problems = self.problems.iter().map(|problem| text::printable(problem).replace('\n', "\n  ") + "\n");
        let problems: String = problems.flat_map(|problem| ["! ".into(), problem]).collect();
        let gap = if problems.is_empty() { "" } else { "\n" };
        format!("{}\n{}{gap}{problems}", self.headline(colour), self.table(&self.nodes.iter().collect::<Vec<_>>()))
    }

    /// For drawing in place: at most `most` rows, those at work first, and only the start of the problems.
    pub fn frame(&self, most: usize) -> String {
        let mut rows: Vec<&Row> = self.nodes.iter().collect();
        if rows.len() > most {
            rows.sort_by_key(|row| (row.health == Health::Ready, row.activity.is_empty()));
        }
        let hidden = rows.split_off(most.min(rows.len())).len();
        let more = (hidden > 0).then(|| format!("and {hidden} more nodes\n"));
        let problem = self.problems.first().map(|problem| format!("! {}\n", one_line(problem)));
        format!(
            "{}\n{}{}{}",
            self.headline(true),
            self.table(&rows),
            more.unwrap_or_default(),
            problem.unwrap_or_default()
        )
    }

    /// One line for each thing that has changed, for a log.
    pub fn news(&self, before: Option<&Self>) -> Vec<String> {
        let known: BTreeMap<&NodeName, &Row> =
            before.iter().flat_map(|before| &before.nodes).map(|row| (&row.node, row)).collect();
        let width = self.nodes.iter().map(|row| row.node.as_str().len()).max().unwrap_or(0);
        // Guards come and go with every swap, and are no news.
        let line = |row: &Row| {
            let [node, revisions, health, _, activity] = row.cells(&self.problems);
            one_line(format!("  {node:<width$}  {revisions:<9}  {health:<8}  {activity}").trim_end())
        };
        let rows = self.nodes.iter().filter(|row| known.get(&row.node).is_none_or(|old| line(old) != line(row)));
        let machines = self.machines.iter().filter(|row| before.is_none_or(|before| !before.machines.contains(row)));
        let problems =
            self.problems.iter().filter(|problem| before.is_none_or(|before| !before.problems.contains(problem)));
        let headline = Some(self.headline(false)).filter(|now| before.is_none_or(|old| old.headline(false) != *now));
        headline
            .into_iter()
            .chain(rows.map(line))
            .chain(machines.map(|row| one_line(format!("  {}", row.cells().join("  ")).trim_end())))
            .chain(problems.flat_map(|problem| problem.lines()).map(|line| format!("  ! {}", one_line(line))))
            .collect()
    }

    fn table(&self, rows: &[&Row]) -> String {
        match (rows, &self.machines[..]) {
            ([], []) => String::new(),
            ([], machines) => table(
                ["INDEX", "MACHINE", "NODE", "HEALTH", "TEMPLATE", "ACTIVITY"],
                machines.iter().map(MachineRow::cells),
            ),
            _ => table(
                ["NODE", "REVISION", "HEALTH", "GUARD", "ACTIVITY"],
                rows.iter().map(|row| row.cells(&self.problems)),
            ),
        }
    }
}
