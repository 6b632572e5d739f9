//! Watches a port on every node while a test does something.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::Set;

const PACE: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Monitor {
    /// The most nodes whose port was closed in one round.
    pub most_down: usize,
    /// How long each node's port was closed, for the nodes where it ever was.
    pub downtime: BTreeMap<String, Duration>,
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Calls `round` again and again in the background for as long as `work` runs, and at least once.
pub fn beside(mut round: impl FnMut() + Send, work: impl FnOnce()) {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                round();
                thread::sleep(PACE);
                if stop.load(Ordering::Relaxed) {
                    break;
                }
            }
        });
        let _stop = StopOnDrop(&stop);
        work();
    });
}

impl Monitor {
    pub fn during(set: &Set, work: impl FnOnce()) -> Self {
        let (mut monitor, mut last) = (Self::default(), Instant::now());
        let nodes = set.lab.node_names();
        let is_down = |node: &&String| {
            set.lab.connect((set.lab.node_ip(node).unwrap(), set.port), Duration::from_millis(500)).is_err()
        };
        let round = || {
            let down: Vec<&String> = nodes.iter().filter(is_down).collect();
            // A dead node takes a while to ask. Asking again keeps two outages in a row from looking like one.
            let together = if down.len() > 1 { down.iter().copied().filter(is_down).count() } else { down.len() };
            monitor.most_down = monitor.most_down.max(together);
            for node in down {
                *monitor.downtime.entry(node.clone()).or_default() += last.elapsed();
            }
            last = Instant::now();
        };
        beside(round, work);
        println!("{}: {monitor:?}", set.name);
        monitor
    }
}
