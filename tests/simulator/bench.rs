//! One machine with no API, whose tasks a test runs by hand.

use std::path::Path;
use std::task::Poll;

use serde_json::{Value, json};
use static_pod_operator::api::{ContentHash, Revision, Token};
use static_pod_operator::common::NodeView;
use static_pod_operator::node::{Error, Node, NodeState, tasks};
use static_pod_operator::protocol::{
    Commit, HealthGate, Latest, Outcome, Payload, Permit, Report, Site, Stage, Takeover, Target,
};
use static_pod_operator::revision::{Content, Input, InputKind, assemble};

use crate::machine::Machine;
use crate::operand::{Behaviour, DEADLINE_SECONDS, NAMESPACE, SECRET, argument, new_set, one_file};

pub const SET: &str = "web";
pub const PREVIOUS: tasks::RestoreOptions = tasks::RestoreOptions { previous: true, force: false };
const NO_PEERS: Permit = Permit::Budget { peers: Vec::new(), needed: 0 };
const IMAGE: &str = "operand:1";
const TICK_MILLIS: i64 = 1000;
/// Far past every deadline.
const MOST_TICKS: usize = 300;

#[derive(Debug)]
pub struct Interrupted;

#[derive(Clone)]
pub struct Bench {
    pub machine: Machine,
    pub gate: HealthGate,
    pub takeover: Takeover,
    pub latest: Option<Latest>,
    pub is_local: bool,
    pub is_stable: bool,
    /// Changes the template of the next revision staged.
    pub edit: fn(&mut Value),
    /// That of the next revision staged.
    pub image: &'static str,
    site: Site,
    attempts: u32,
}

fn revision(number: i32, behaviour: Behaviour, image: &str, edit: fn(&mut Value)) -> (Payload, Content) {
    let mut set = new_set(SET);
    set.spec.template["spec"]["containers"][0]["image"] = json!(image);
    edit(&mut set.spec.template);
    *argument(&mut set.spec) = json!(behaviour.text(number.unsigned_abs()));
    let [config, secret] = ["settings", SECRET].map(|text| Input { data: one_file(text), ..Input::default() });
    let content =
        assemble(&set, &|input| Some(if input.kind == InputKind::Secret { &secret } else { &config })).unwrap();
    let facts = NodeView { ip: Some([192, 0, 2, 1].into()), ..NodeView::default() }.facts(&content.document);
    let target = Target { revision: Revision(number), hash: content.hash_for(&facts).unwrap() };
    let payload = json!({"target": target, "facts": facts, "mayFallBack": true, "pulled": false});
    (serde_json::from_value(payload).unwrap(), content)
}

pub fn hash(number: i32, behaviour: Behaviour) -> ContentHash {
    revision(number, behaviour, IMAGE, |_| {}).0.target.hash
}

pub fn token_of(report: &Report) -> Option<Token> {
    if let Outcome::Staged { token, .. } = &report.outcome { Some(token.clone()) } else { None }
}

impl Bench {
    /// A node that has been through that many good revisions.
    pub fn after(revisions: i32) -> Self {
        let site = json!({
            "set": SET, "setUid": "uid", "namespace": NAMESPACE, "node": "n1", "paths": new_set(SET).spec.paths,
        });
        let gate = json!({
            "minReadySeconds": 2, "deadlineSeconds": DEADLINE_SECONDS, "mayFallBack": true, "mayRestartKubelet": true,
            "image": "operator:1",
        });
        let mut bench = Self {
            machine: Machine::new("n1".into(), 0, 0),
            gate: serde_json::from_value(gate).unwrap(),
            site: serde_json::from_value(site).unwrap(),
            takeover: Takeover::default(),
            latest: None,
            is_local: false,
            is_stable: false,
            edit: |_| {},
            image: IMAGE,
            attempts: 0,
        };
        for number in 1..=revisions {
            bench.update(Some((number, Behaviour::Good))).unwrap();
        }
        bench
    }

    pub fn run<T>(&mut self, task: impl FnOnce(&Node) -> T) -> Result<T, Interrupted> {
        self.machine.run(&self.site, task).ok_or(Interrupted)
    }

    pub fn report(&mut self, task: impl FnOnce(&Node) -> Result<Report, Error>) -> Result<Report, Interrupted> {
        Ok(self.run(task)?.unwrap_or_else(|error| Report::of_error(&error)))
    }

    pub fn tick(&mut self) -> Result<(), Interrupted> {
        self.machine.now += TICK_MILLIS;
        if self.machine.tick() { Ok(()) } else { Err(Interrupted) }
    }

    /// Returns how many seconds it took.
    pub fn tick_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> usize {
        let has_come = |_: &usize| holds(self) || self.tick().map(|()| false).unwrap();
        (0..MOST_TICKS).find(has_come).unwrap_or_else(|| panic!("waited in vain for {what}"))
    }

    /// `None` stages the removal.
    pub fn stage(&mut self, wanted: Option<(i32, Behaviour)>) -> Result<Report, Interrupted> {
        self.attempts += 1;
        let (mut payload, content) =
            wanted.map(|(number, behaviour)| revision(number, behaviour, self.image, self.edit)).unzip();
        if let Some(payload) = &mut payload {
            payload.takeover = self.takeover.clone();
            (payload.latest, payload.local, payload.stable) = (self.latest, self.is_local, self.is_stable);
        }
        let order: Stage =
            serde_json::from_value(json!({"attempt": self.attempts.to_string(), "payload": payload})).unwrap();
        self.report(|node| tasks::stage(node, &order, content.as_ref()))
    }

    pub fn commit_once(&mut self, token: &Token, permit: &Permit) -> Result<Option<Report>, Interrupted> {
        let order = json!({"token": token, "permit": permit, "gate": self.gate});
        let order: Commit = serde_json::from_value(order).unwrap();
        Ok(match self.run(|node| tasks::commit(node, &order))? {
            Ok(Poll::Pending) => None,
            Ok(Poll::Ready(report)) => Some(report),
            Err(error) => Some(Report::of_error(&error)),
        })
    }

    pub fn commit(&mut self, token: &Token) -> Result<Report, Interrupted> {
        for tick in 0..MOST_TICKS {
            // No swap begins on a full disk.
            if self.machine.disk.is_full.get() && self.state().in_flight().is_none() && tick > DEADLINE_SECONDS as usize
            {
                return Err(Interrupted);
            }
            if let Some(report) = self.commit_once(token, &self.permit())? {
                return Ok(report);
            }
            self.tick()?;
        }
        panic!("the commit never ends")
    }

    pub fn update(&mut self, wanted: Option<(i32, Behaviour)>) -> Result<Report, Interrupted> {
        let staged = self.stage(wanted)?;
        token_of(&staged).map_or(Ok(staged), |token| self.commit(&token))
    }

    /// Takes an update as far as the rename.
    pub fn swap_in(&mut self, number: i32, behaviour: Behaviour) -> Token {
        let token = token_of(&self.stage(Some((number, behaviour))).unwrap()).unwrap();
        self.commit_once(&token, &self.permit()).unwrap();
        self.tick().unwrap();
        self.commit_once(&token, &self.permit()).unwrap();
        assert_eq!(self.live(), Some(hash(number, behaviour)));
        token
    }

    fn permit(&self) -> Permit {
        if self.machine.disk.peek(Path::new(&format!("{}/{SET}.yaml", self.site.paths.manifest_dir))).is_some() {
            NO_PEERS
        } else {
            Permit::FirstInstall
        }
    }

    pub fn live(&self) -> Option<ContentHash> {
        self.machine.manifests.get(SET)?.hash.clone()
    }

    pub fn state(&self) -> NodeState {
        self.machine.state(SET)
    }

    pub fn is_healthy(&self) -> bool {
        self.machine.is_serving(SET) && self.machine.is_in_step(SET)
    }
}
