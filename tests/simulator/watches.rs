//! The watches that a set's plans rely on. Each delivers at its own pace.

use static_pod_operator::common::disruption::BUDGETS;
use static_pod_operator::common::{CONFIG_MAPS, NODES, SECRETS, SETS};
use static_pod_operator::engine::Query;
use static_pod_operator::kinds::static_pod_set::PODS;
use static_pod_operator::kinds::static_pod_set::job::JOBS;

use crate::api::Api;
use crate::operand::NAMESPACE;
use crate::process::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    Sets,
    Nodes,
    Pods,
    ConfigMaps,
    Secrets,
    Budgets,
    Jobs,
}

impl Watch {
    pub const ALL: [Self; 7] =
        [Self::Sets, Self::Nodes, Self::Pods, Self::ConfigMaps, Self::Secrets, Self::Budgets, Self::Jobs];

    pub fn query(self) -> Query {
        match self {
            Self::Sets => SETS.all(),
            Self::Nodes => NODES.all(),
            Self::Pods => PODS.query(NAMESPACE),
            Self::ConfigMaps => CONFIG_MAPS.query(NAMESPACE),
            Self::Secrets => SECRETS.query(NAMESPACE),
            Self::Budgets => BUDGETS.query(NAMESPACE),
            Self::Jobs => JOBS.query(NAMESPACE),
        }
    }

    pub fn head(self, api: &Api) -> u64 {
        match self {
            Self::Sets => api.sets.version(),
            Self::Nodes => api.nodes.version(),
            Self::Pods => api.pods.version(),
            Self::ConfigMaps => api.config_maps.version(),
            Self::Secrets => api.secrets.version(),
            Self::Budgets => api.budgets.version(),
            Self::Jobs => api.jobs.version(),
        }
    }

    pub fn deliver(self, api: &Api, process: &Process, query: &Query, version: u64) {
        match self {
            Self::Sets => process.feed(query, &api.sets, version),
            Self::Nodes => process.feed(query, &api.nodes, version),
            Self::Pods => process.feed(query, &api.pods, version),
            Self::ConfigMaps => process.feed(query, &api.config_maps, version),
            Self::Secrets => process.feed(query, &api.secrets, version),
            Self::Budgets => process.feed(query, &api.budgets, version),
            Self::Jobs => process.feed(query, &api.jobs, version),
        }
    }
}
