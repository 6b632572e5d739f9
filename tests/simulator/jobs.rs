//! The Job controller. A Job's one argument says how it ends.

use serde_json::{Value, json};

use crate::simulation::Cluster;

pub const MANNERS: [&str; 4] = ["pass", "fail", "flake", "hang"];

pub fn template(manner: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "check", "image": "check:1", "args": [manner]}]}}}})
}

pub fn control(cluster: &mut Cluster) {
    let Cluster { api, rng, journal, .. } = cluster;
    for job in api.jobs.objects.clone().values() {
        let owner = api.sets.get(&job.owner.set).map(static_pod_operator::api::StaticPodSet::uid);
        if job.owner.uid != owner {
            api.jobs.remove(&job.name);
            continue;
        }
        let has_passed = match api.pod_specs[&job.uid]["spec"]["containers"][0]["args"][0].as_str().unwrap() {
            _ if job.ending.is_some() || rng.u8(..4) > 0 => continue,
            "hang" => continue,
            "flake" => rng.bool(),
            manner => manner == "pass",
        };
        journal.event(if has_passed { "Job complete" } else { "Job failed" }, &job.name);
        api.jobs.edit(&job.name, |job| job.ending = Some(if has_passed { Ok(()) } else { Err("an error".into()) }));
    }
}
