//! How the modelled API server answers the operator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::json;
use static_pod_operator::api::labels::{self, Role};
use static_pod_operator::api::{Moment, NodeSelector};
use static_pod_operator::common::ObjectView;
use static_pod_operator::engine::{Filter, Form, Query, Reply, Request, RequestError, Store, Verb, View};
use static_pod_operator::kinds::static_pod_set::{PodView, Renewal};
use static_pod_operator::revision::{InputKind, InputRef};

use crate::api::{Api, Kind};
use crate::apply::Refusal;

pub fn refused<T>(code: u16, message: &str) -> Result<T, RequestError> {
    Err(RequestError::Refused { code, message: message.into() })
}

pub fn written(version: u64) -> Reply {
    Reply { resource_version: Some(version), ..Reply::default() }
}

/// The objects that pass the query's filter.
pub fn select<V: View>(
    query: &Query,
    objects: impl IntoIterator<Item = (String, Arc<V>)>,
    labels: impl Fn(&V) -> BTreeMap<String, String>,
) -> Store {
    let selector: Option<NodeSelector> =
        if let Filter::Labels(text) = &query.filter { Some(text.parse().unwrap()) } else { None };
    Store::of(objects.into_iter().filter(|(name, view)| match &query.filter {
        Filter::Name(wanted) | Filter::Get(wanted) => name == wanted,
        _ => selector.as_ref().is_none_or(|selector| selector.matches(&labels(view))),
    }))
}

/// The mirror of an adopted manifest has none.
pub fn pod_labels(pod: &PodView) -> BTreeMap<String, String> {
    let labels = [(labels::SET.into(), pod.owner.set.clone()), (labels::ROLE.into(), pod.role.as_str().into())];
    labels.into_iter().filter(|_| pod.role != Role::Operand || pod.hash.is_some()).collect()
}

impl Api {
    pub fn serve_read(&self, query: &Query) -> Store {
        let nodes = || select(query, self.nodes.objects.clone(), |node| node.labels.clone());
        match (&*query.kind, &query.filter) {
            ("StaticPodSet", _) => select(query, self.sets.objects.clone(), |_| BTreeMap::new()),
            ("Pod", _) => select(query, self.pods.objects.clone(), pod_labels),
            ("Node", _) if query.form == Form::Metadata => Store::of(nodes().objects.into_keys().map(|name| {
                let uid = self.nodes.get(&name).unwrap().uid.clone();
                (name, Arc::new(ObjectView { uid, ..ObjectView::default() }))
            })),
            ("Node", _) => nodes(),
            ("Job", _) => select(query, self.jobs.objects.clone(), |_| BTreeMap::new()),
            ("Lease", _) => {
                let renewal = |time| Arc::new(Renewal { time, duration: Duration::from_secs(40) });
                select(query, self.leases.iter().map(|(node, time)| (node.to_string(), renewal(*time))), |_| {
                    BTreeMap::new()
                })
            }
            (kind @ ("ConfigMap" | "Secret"), Filter::Get(name)) => {
                let (input, field) =
                    if kind == "Secret" { (InputKind::Secret, "data") } else { (InputKind::ConfigMap, "binaryData") };
                let object = self.read(&InputRef { kind: input, name: name.clone() }).map(|input| {
                    let data: BTreeMap<_, _> =
                        input.data.into_iter().map(|(key, bytes)| (key, ByteString(bytes))).collect();
                    let metadata = json!({"name": name, "resourceVersion": input.resource_version});
                    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: data});
                    (name.clone(), query.decode(serde_json::from_value(object).unwrap()).unwrap())
                });
                Store { objects: object.into_iter().collect(), ..Store::default() }
            }
            _ => unreachable!("the modelled cluster does not serve {query:?}"),
        }
    }

    pub fn serve_write(&mut self, request: &Request, now: i64) -> Result<Reply, RequestError> {
        let (name, kind) = (request.name.as_str(), || Kind::of(request).unwrap());
        let stored = |version: Option<u64>| version.map_or_else(|| refused(409, "conflict"), |to| Ok(written(to)));
        match &request.verb {
            Verb::ApplyStatus { manager, object } => match self.apply_status(name, manager, object) {
                Ok(version) => Ok(written(version)),
                Err(Refusal::Conflict) => refused(409, "conflict"),
                Err(Refusal::Invalid(rule)) => panic!("invariants 2, 3: {manager} broke the rule: {rule}"),
            },
            Verb::Create(_) if request.watch.kind == "Event" => Ok(Reply::default()),
            Verb::Create(object) => stored(self.create(kind(), name, object, Moment(now))),
            Verb::Replace(object) => stored(self.replace_budget(name, object)),
            Verb::Delete(uid) if self.uid_of(kind(), name) != Some(uid) => refused(404, "not found"),
            Verb::Delete(_) => {
                self.delete(kind(), name);
                Ok(Reply::default())
            }
            Verb::Annotate { .. } if self.pods.get(name).is_none() => refused(404, "not found"),
            Verb::Annotate { value, .. } => {
                self.pods.edit(name, |pod| pod.nudged = Some(value.parse().unwrap()));
                Ok(written(self.pods.version()))
            }
            Verb::Evict(uid) => self.evict(name, uid).map_or_else(|| Ok(Reply::default()), |why| refused(429, &why)),
            Verb::DryRun(_) => Ok(Reply::default()),
            Verb::Edit(_) => unreachable!("the modelled cluster has no Machines"),
        }
    }
}
