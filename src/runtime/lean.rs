//! Objects as the API server sends them, without their managed fields.
//!
//! Those are most of a large set, and decoded they take many times the room of their text. No plan reads them.

use std::borrow::Cow;
use std::fmt::{self, Formatter};

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// kube's own dynamic object would also hold all of its data twice while it is decoded.
#[derive(Clone, Debug)]
pub(super) struct Lean(pub DynamicObject);

/// An object's fields, or those of its metadata.
struct Fields(Map<String, Value>);

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "managedFields" => _ = map.next_value::<IgnoredAny>()?,
                "metadata" => _ = self.0.insert(key, map.next_value::<Self>()?.0.into()),
                _ => _ = self.0.insert(key, map.next_value()?),
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Map::new()))
    }
}

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fields(mut data) = Fields::deserialize(deserializer)?;
        let metadata = data.remove("metadata").map(ObjectMeta::deserialize).transpose().map_err(D::Error::custom)?;
        // Whoever has asked for the object knows these, and the items of a list may lack them.
        data.retain(|key, _| key != "apiVersion" && key != "kind");
        Ok(Self(DynamicObject { types: None, metadata: metadata.unwrap_or_default(), data: data.into() }))
    }
}

impl Resource for Lean {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}
