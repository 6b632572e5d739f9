//! Reads and writes, as HTTP.

use std::fmt::Debug;

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, LogParams, PartialObjectMeta, Patch, PatchParams, PostParams,
    Preconditions, TypeMeta,
};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;

use super::client::DEADLINE;
use super::lean::Lean;
use crate::api::OPERATOR;
use crate::engine::{AnyView, Filter, Form, Query, Reply, Request, Store, Verb};

/// Holds the largest set, so that a direct read costs the same number of requests in any.
const PAGE: u32 = 512;
/// More than a status shows, since a secret of several lines is recognised by them all.
const LOG_LINES: i64 = 40;
const LOG_BYTES: u64 = 256 << 10;

/// An object as the API server sends it: whole, or only its metadata.
pub(super) trait Sent:
    Resource<DynamicType = ApiResource, Scope = DynamicResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static
{
    fn into_object(self) -> DynamicObject;

    fn api(client: Client, query: &Query, resource: &ApiResource) -> Api<Self> {
        match &query.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, resource),
            None => Api::all_with(client, resource),
        }
    }

    /// Its key, and what the query keeps of it.
    fn view(self, query: &Query) -> (String, Option<Arc<dyn AnyView>>) {
        let mut object = self.into_object();
        // The items of a list may lack them.
        object.types = Some(TypeMeta { api_version: query.api_version.to_string(), kind: query.kind.to_string() });
        let key = query.key(object.metadata.namespace.as_deref(), object.metadata.name.as_deref().unwrap_or_default());
        (key, query.decode(object))
    }
}

impl Sent for Lean {
    fn into_object(self) -> DynamicObject {
        self.0
    }
}

pub(super) type Metadata = PartialObjectMeta<DynamicObject>;

impl Sent for Metadata {
    fn into_object(self) -> DynamicObject {
        DynamicObject { types: None, metadata: self.metadata, data: Value::Null }
    }
}

/// The label selector and the field selector.
pub(super) fn selectors(query: &Query) -> (Option<String>, Option<String>) {
    match &query.filter {
        Filter::All => (None, None),
        Filter::Labels(selector) => (Some(selector.clone()), None),
        Filter::Name(name) | Filter::Get(name) | Filter::Log { pod: name, .. } => {
            (None, Some(format!("metadata.name={name}")))
        }
    }
}

/// Reads past the cache.
pub async fn read(client: Client, query: &Query, resource: &ApiResource) -> kube::Result<Store> {
    if let Filter::Log { pod, container } = &query.filter {
        return Ok(read_log(client, query, pod, container).await.unwrap_or_default());
    }
    match query.form {
        Form::Metadata => read_as(Metadata::api(client, query, resource), query).await,
        Form::Whole | Form::Discovered => read_as(Lean::api(client, query, resource), query).await,
    }
}

/// A log comes from the pod's node, which may be gone, and no decision needs it.
async fn read_log(client: Client, query: &Query, pod: &str, container: &str) -> Option<Store> {
    let pods = Api::<Pod>::namespaced(client, query.namespace.as_deref()?);
    let params = LogParams { container: Some(container.into()), tail_lines: Some(LOG_LINES), ..LogParams::default() };
    let read = async {
        let mut bytes = Vec::new();
        pods.log_stream(pod, &params).await.ok()?.take(LOG_BYTES).read_to_end(&mut bytes).await.ok()?;
        Some(bytes)
    };
    let bytes = tokio::time::timeout(DEADLINE / 2, read).await.ok()??;
    let object = DynamicObject::new(container, &query.resource()).data(json!({"log": String::from_utf8_lossy(&bytes)}));
    Some(Store { objects: [(container.into(), query.decode(object)?)].into(), ..Store::default() })
}

/// Holds only one page of whole objects at a time.
async fn read_as<K: Sent>(api: Api<K>, query: &Query) -> kube::Result<Store> {
    let mut store = Store::default();
    let mut keep = |object: K| {
        if let (key, Some(view)) = object.view(query) {
            store.objects.insert(key, view);
        }
    };
    if let Filter::Get(name) = &query.filter {
        match api.get_opt(name).await {
            // Whoever may watch an object may list it, but need not have `get`: the operator lacks that on Nodes.
            Err(kube::Error::Api(status)) if status.code == 403 && query.form == Form::Discovered => {}
            found => {
                found?.into_iter().for_each(keep);
                return Ok(store);
            }
        }
    }
    let (label_selector, field_selector) = selectors(query);
    let mut params = ListParams { label_selector, field_selector, limit: Some(PAGE), ..ListParams::default() };
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut keep);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(store);
        }
    }
}

/// All that is decoded of the reply to a write, which may be a whole large set.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    metadata: Option<Box<Written>>,
    resource_version: Option<String>,
}

pub(super) async fn send(client: &Client, request: &Request) -> kube::Result<Reply> {
    let built = build(request).map_err(kube::Error::BuildRequest)?;
    if matches!(request.verb, Verb::DryRun(_)) {
        return Ok(Reply { resource_version: None, object: client.request(built).await? });
    }
    let written: Written = client.request(built).await?;
    let resource_version = written.metadata.and_then(|metadata| metadata.resource_version?.parse().ok());
    Ok(Reply { resource_version, object: Value::Null })
}

fn build(request: &Request) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let (name, namespace) = (request.name.as_str(), request.namespace.as_deref());
    let endpoint = kube::core::Request::new(DynamicObject::url_path(&request.watch.resource(), namespace));
    let bytes = |object: &Value| object.to_string().into_bytes();
    let post = PostParams { dry_run: false, field_manager: Some(OPERATOR.into()) };
    let merge = |patch: &Value| {
        let params = PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() };
        endpoint.patch(name, &params, &Patch::Merge(patch))
    };
    match &request.verb {
        Verb::Create(object) => endpoint.create(&post, bytes(object)),
        Verb::Replace(object) => endpoint.replace(name, &post, bytes(object)),
        Verb::Edit(patch) => merge(patch),
        Verb::Annotate { key, value } => merge(&json!({"metadata": {"annotations": {*key: value}}})),
        // Forced, so that a field which someone has edited by hand returns to its owner.
        Verb::ApplyStatus { manager, object } => {
            endpoint.patch_subresource("status", name, &PatchParams::apply(manager).force(), &Patch::Apply(object))
        }
        Verb::Delete(uid) => {
            let preconditions = Some(Preconditions { uid: Some(uid.to_string()), resource_version: None });
            // A Job's pods would otherwise outlive it.
            endpoint.delete(name, &DeleteParams { preconditions, ..DeleteParams::background() })
        }
        Verb::Evict(uid) => {
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": name, "namespace": namespace},
                "deleteOptions": {"preconditions": {"uid": uid}},
            });
            endpoint.create_subresource("eviction", name, &PostParams::default(), bytes(&eviction))
        }
        // kube's parameters for a create have no `fieldValidation`, without which a misspelt field is only a warning.
        Verb::DryRun(object) => http::Request::post(format!("{}?dryRun=All&fieldValidation=Strict", endpoint.url_path))
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(bytes(object))
            .map_err(kube::core::request::Error::BuildRequest),
    }
}
