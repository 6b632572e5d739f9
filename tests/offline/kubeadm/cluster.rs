//! An etcd that a test describes. The node's member has id 0, and listens on loopback.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use ring::digest::{SHA256, digest};
use static_pod_operator::node::etcd::{Answer, Entry, EtcdHost, Fault, Identity, Launch, Listed};
use static_pod_operator::node::{Container, Sandbox};

pub const DATABASE: &[u8] = &[7; 100];

pub struct Cluster {
    pub members: Vec<Result<Answer, Fault>>,
    /// What the node's member answers once its manifest has this flag.
    pub with_flag: Option<(&'static str, Answer)>,
    /// How many bytes of a snapshot arrive.
    pub snapshot_bytes: usize,
    pub hand_over: Result<(), Fault>,
    pub successors: RefCell<Vec<u64>>,
    /// By their keys.
    pub stored: BTreeMap<String, String>,
    /// The manifest, as the node has last read it.
    pub(super) manifest: RefCell<String>,
}

impl Cluster {
    /// All serve, and the last leads.
    pub fn of(count: u64) -> Self {
        let version = "3.5.9".to_owned();
        let member = Answer { leader: Some(count - 1), is_current: true, version, ..Answer::default() };
        Self {
            members: (0..count).map(|id| Ok(Answer { id, ..member.clone() })).collect(),
            with_flag: None,
            snapshot_bytes: usize::MAX,
            hand_over: Ok(()),
            successors: RefCell::default(),
            stored: BTreeMap::new(),
            manifest: RefCell::default(),
        }
    }

    pub fn own(&mut self) -> &mut Answer {
        self.members[0].as_mut().unwrap()
    }
}

impl EtcdHost for Cluster {
    fn launch(&self, _: &Sandbox, _: &Container) -> Option<Launch> {
        None
    }

    fn read_at(&self, path: &str, offset: u64, length: usize) -> Option<Vec<u8>> {
        let rest =
            DATABASE.get(usize::try_from(offset).unwrap()..).filter(|_| path == "/var/lib/etcd/member/snap/db")?;
        Some(rest[..length.min(rest.len())].to_vec())
    }

    fn ask(&self, urls: &[&str], _: &[Identity]) -> Vec<Result<Answer, Fault>> {
        let changed = self.with_flag.as_ref().filter(|(flag, _)| self.manifest.borrow().contains(flag));
        let answer = |url: &&str| match (url.parse::<usize>(), changed) {
            (Err(_), Some((_, answer))) => Ok(answer.clone()),
            (index, _) => self.members[index.unwrap_or(0)].clone(),
        };
        urls.iter().map(answer).collect()
    }

    fn members(&self, _: &str, _: &[Identity]) -> Result<Vec<Listed>, Fault> {
        let listed = |id: u64| Listed { id, name: format!("m{id}"), urls: vec![id.to_string()], is_learner: false };
        Ok((0..self.members.len() as u64).map(listed).collect())
    }

    fn entries(&self, _: &str, _: &[Identity], [from, to]: [&[u8]; 2], most: u64) -> Result<Vec<Entry>, Fault> {
        self.members[0].clone()?;
        let found = self.stored.iter().filter(|(key, _)| (from..to).contains(&key.as_bytes()));
        let entries = found.map(|(key, value)| Entry { key: key.clone().into(), value: value.clone().into() });
        Ok(entries.take(most.try_into().unwrap()).collect())
    }

    fn hand_over(&self, _: &str, _: &[Identity], successor: u64) -> Result<(), Fault> {
        self.successors.borrow_mut().push(successor);
        self.hand_over.clone()
    }

    fn snapshot(&self, _: &str, _: &[Identity], sink: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<(), Fault> {
        let mut whole = [DATABASE, digest(&SHA256, DATABASE).as_ref()].concat();
        whole.truncate(self.snapshot_bytes);
        whole.chunks(25).try_for_each(sink).map_err(|error| Fault::Other(error.to_string()))
    }
}
