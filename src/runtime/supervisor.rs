//! Keeps one task running for each of the engine's jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinError, JoinSet};

use super::client::Clients;
use super::driver::KubeDriver;
use super::watch::keep_store;
use crate::engine::{Cache, Job, Queues, Runner, sweep};

/// Returns only if a task panics. Starting afresh is then safer than going on without it.
pub(super) async fn supervise(clients: &Clients, cache: &Arc<Cache>, mut leading: watch::Receiver<bool>) -> JoinError {
    let mut tasks = JoinSet::new();
    let mut running: BTreeMap<Job, AbortHandle> = BTreeMap::new();
    let mut changes = cache.subscribe_to_all();
    let mut planned_for = None;
    let queues = Arc::new(Queues::default());
    loop {
        let is_leading = *leading.borrow_and_update();
        let basis = Some((is_leading, cache.world().outline()));
        if planned_for != basis {
            planned_for = basis;
            let wanted = cache.world().jobs(is_leading);
            running.extract_if(.., |job, _| !wanted.contains(job)).for_each(|(_, task)| task.abort());
            for job in wanted {
                let start = |job: &Job| tasks.spawn(work(job.clone(), clients.clone(), cache.clone(), queues.clone()));
                running.entry(job).or_insert_with_key(start);
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            Ok(()) = leading.changed() => {}
            Some(ended) = tasks.join_next() => match ended {
                Err(error) if error.is_panic() => return error,
                _ => {}
            },
        }
    }
}

/// Each is boxed, so that no task holds the room that another kind of job needs.
async fn work(job: Job, clients: Clients, cache: Arc<Cache>, queues: Arc<Queues>) {
    let driver = KubeDriver::new(clients.requests.clone(), cache.clone());
    match job {
        Job::Watch(query) => Box::pin(keep_store(&clients, &cache, &query)).await,
        Job::Sweep => Box::pin(sweep(&driver, &cache)).await,
        Job::Reconcile(assignment) => {
            let kinds = cache.world().kinds;
            let kind = &kinds[assignment.kind];
            let manager = kind.reconcilers[assignment.reconciler].manager;
            let driver = driver.reconciling(kind.name, assignment.name.clone(), manager);
            Box::pin(Runner::new(&driver, &cache, &queues, assignment).run()).await
        }
    }
}
