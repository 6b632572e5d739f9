//! The process in an audit pod, which ends when it has news of drift.

use std::collections::BTreeMap;
use std::task::Poll;

use serde_json::Value;
use static_pod_operator::api::Uid;
use static_pod_operator::node::tasks::Auditor;
use static_pod_operator::protocol::{Order, Report, Task};

use crate::machine::{Machine, order_of};

/// An auditor has said all that it will about a disk after this many looks, so the model spares itself the rest.
const LOOKS: u8 = 2;

pub struct Killed;

struct Process {
    order: Order,
    auditor: Auditor,
    /// The disk's count of operations at the last look, and how many looks there have been at that count.
    looked: (usize, u8),
}

/// By pod.
#[derive(Default)]
pub struct Auditors(BTreeMap<Uid, Process>);

/// A copy of a node has the disk, but not the memory of its processes.
impl Clone for Auditors {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Auditors {
    pub fn tick(&mut self, machine: &mut Machine, pod: &Uid, spec: &Value) -> Result<Option<Report>, Killed> {
        let start = || Process { order: order_of(spec).unwrap(), auditor: Auditor::default(), looked: (0, 0) };
        let Process { order, auditor, looked } = self.0.entry(pod.clone()).or_insert_with(start);
        let operations = machine.disk.operations();
        if *looked == (operations, LOOKS) {
            return Ok(None);
        }
        *looked = (operations, if looked.0 == operations { looked.1 + 1 } else { 1 });
        let Task::Audit(audit) = &order.task else { panic!("{pod} has no audit to do") };
        match machine.run(&order.site, |node| auditor.tick(node, audit)).ok_or(Killed)?.unwrap() {
            Poll::Ready(report) => Ok(Some(report)),
            Poll::Pending => Ok(None),
        }
    }
}
