//! What plans read of kubeadm's ConfigMap.

use kube::api::DynamicObject;

use crate::engine::{Filter, Form, Query, View};
use crate::kubeadm::{CONFIG_KEY, CONFIG_MAP, Config, ConfigError, NAMESPACE};

#[derive(Debug, PartialEq)]
pub struct ConfigView {
    pub resource_version: String,
    pub config: Result<Config, ConfigError>,
}

impl ConfigView {
    /// Runs only while a set has one of kubeadm's pods.
    pub(super) fn watch() -> Query {
        Query::new::<Self>("v1", "ConfigMap", Form::Whole).within(Some(NAMESPACE)).only(Filter::Name(CONFIG_MAP.into()))
    }
}

impl View for ConfigView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        let config = Config::parse(object.data["data"][CONFIG_KEY].as_str().unwrap_or_default());
        Some(Self { resource_version: object.metadata.resource_version.unwrap_or_default(), config })
    }
}
