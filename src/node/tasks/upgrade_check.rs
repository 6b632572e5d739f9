//! Upgrade check: give the node's pod a trial under another version's image. Nothing of it is remembered.

use std::task::Poll;
use std::time::Duration;

use serde_json::{Value, json};

use super::preflight;
use crate::api::labels::Role;
use crate::kubeadm::Component;
use crate::manifest::{Manifest, container, repository};
use crate::node::probation::Probation;
use crate::node::rehearsal::{self, Showing};
use crate::node::{Error, Node, SetFiles};
use crate::protocol::{Checked, Order, Outcome, Report, Task, UpgradeCheck, pod};
use crate::text;

const DEADLINE: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Checker {
    probation: Option<Probation>,
    left_out: Vec<String>,
    verdict: Option<Checked>,
}

impl Checker {
    /// Ready once the trial has ended, and its pod has too.
    pub fn tick(&mut self, node: &Node, order: &UpgradeCheck) -> Result<Poll<Report>, Error> {
        let ready = |outcome: Outcome| Ok(Poll::Ready(Report::bare(outcome)));
        let Some(probation) = &mut self.probation else {
            return self.begin(node, order)?.map_or(Ok(Poll::Pending), ready);
        };
        if self.verdict.is_none() {
            let look = probation.look(node);
            self.verdict = match rehearsal::assess(node, &SetFiles::open(node)?, probation, &look) {
                Showing::Pending => None,
                Showing::Healthy => Some(Checked::Passed(text::list(&self.left_out, ", ", 10))),
                Showing::Failed(cause) => Some(Checked::Failed(cause)),
                Showing::Void(why) => Some(Checked::Untried(why.into())),
            };
        }
        let Some(verdict) = &self.verdict else { return Ok(Poll::Pending) };
        node.remove_helper(&node.layout.helper_file(&probation.terms.pod))?;
        let is_running = probation.sandboxes(node)?.iter().any(|sandbox| sandbox.running().next().is_some());
        if is_running { Ok(Poll::Pending) } else { ready(Outcome::Checked(verdict.clone())) }
    }

    /// Returns the outcome if there is to be no trial.
    fn begin(&mut self, node: &Node, order: &UpgradeCheck) -> Result<Option<Outcome>, Error> {
        let (untried, site) = (|why: String| Ok(Some(Outcome::Checked(Checked::Untried(why)))), node.site);
        SetFiles::open(node).and_then(|_lock| node.sweep_checks())?;
        let mut manifests = node.read_manifests()?.filter_map(|(_, file)| file.manifest);
        let running = manifests.find(|manifest| manifest.defines(&site.namespace, &site.set));
        let Some((running, component)) = running.zip(Component::named(&site.namespace, &site.set)) else {
            return untried(format!("no file in {} defines it", site.paths.manifest_dir));
        };
        let name = node.layout.helper(Role::Check, &node.host.mint_token()?);
        let slots = preflight::spare_slots(node, order.most_pods, true)?.map_or(0, |spare| spare.saturating_add(1));
        let mut pod = running.as_value().clone();
        self.left_out = order.config.iter().flat_map(|config| config.remake(&mut pod, component)).collect();
        let upgraded = retagged(pod, component, &order.tag);
        let trial = match rehearsal::apart(node, [&running, &upgraded], &name, order.etcd_image.as_deref(), slots)? {
            Ok(trial) => trial,
            Err(why) => return untried(why),
        };
        let missing = preflight::missing_images(node, &trial, None)?;
        if !missing.is_empty() {
            return Ok(Some(Outcome::NeedsImages(missing.into_iter().collect())));
        }
        let file = node.layout.helper_file(&name);
        let tidying = Order { site: site.clone(), task: Task::Tidy(file.clone()) };
        let helper = pod::with_sidecar(&trial, &tidying, &order.image);
        // Another check's sweep would take a program whose manifest is not there yet.
        SetFiles::open(node).and_then(|_lock| node.write_helper(&file, helper, &order.image, Some(&trial)))?;
        self.probation = Some(Probation::new(node, rehearsal::terms(&trial, DEADLINE, None)));
        Ok(None)
    }
}

fn retagged(mut pod: Value, component: Component, tag: &str) -> Manifest {
    if let Some(main) = container::main_mut(&mut pod, component.name()) {
        main["image"] = json!(format!("{}:{tag}", repository(main["image"].as_str().unwrap_or_default())));
    }
    pod.into()
}

/// Takes the trial's manifest away once no check runs, as when its pod has been killed or the node has rebooted.
pub fn tidy(node: &Node, file: &str) -> Result<Poll<()>, Error> {
    if !node.host.neighbours()?.contains(&Some(Role::Check)) {
        node.remove_helper(file)?;
    }
    Ok(if node.list_manifests()?.iter().any(|name| name == file) { Poll::Pending } else { Poll::Ready(()) })
}
