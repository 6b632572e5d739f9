//! The part of a snapshot that revisions are made from and kept in.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::queries::{fetch, plain_inputs};
use super::{InputObject, RevisionContent, source_query};
use crate::api::{ContentHash, ObjectRef, Revision, Subject, Uid};
use crate::common::{RevisionMark, SECRETS};
use crate::engine::{Trouble, World};
use crate::revision::{Content, DecodeError, Input, InputRef, Recipe};

#[derive(Clone, Default)]
pub struct StoredObjects {
    /// The ConfigMaps and Secrets that the template names, the Secret of `status.inputsHash`, and the root salt.
    pub inputs: BTreeMap<InputRef, Lookup<Arc<Input>>>,
    /// The objects that `spec.inputs` observe.
    pub sources: BTreeMap<ObjectRef, Result<Lookup<Arc<InputObject>>, Trouble>>,
    /// The Secrets that hold observed values, by name.
    pub observations: BTreeMap<String, Uid>,
    pub revisions: BTreeMap<Revision, StoredRevision>,
    /// The highest number in the name of any Secret that is named like one of these revisions, whoever owns it.
    pub highest_taken: Option<Revision>,
    /// The operator's service account, as `namespace:name`.
    pub account: Arc<str>,
    /// What a root salt is made from, should the namespace have none.
    pub seed: [u8; 32],
    /// The Secrets cannot be listed, so that none of the above shows one says nothing.
    pub is_blind: bool,
}

#[derive(Clone)]
pub enum Lookup<T> {
    Absent,
    /// Its watch has not listed, or its content has not been fetched.
    Unread,
    Found(T),
}

#[derive(Clone)]
pub struct StoredRevision {
    pub uid: Uid,
    pub mark: RevisionMark,
    /// `None` unless the revision is in use and has been fetched.
    pub content: Option<Result<Arc<Content>, DecodeError>>,
}

impl StoredObjects {
    pub fn take(world: &World, recipe: Recipe) -> Self {
        let namespace = recipe.namespace();
        let input = |object: InputRef| {
            let content = fetch::<Input>(world, namespace, &object).map(|fetch| world.content(&fetch));
            (object, content.map_or(Lookup::Absent, |content| content.map_or(Lookup::Unread, Lookup::Found)))
        };
        let source = |object: ObjectRef| {
            let store = world.store(&source_query(&object));
            let found = match &store.trouble {
                _ if store.synced => Ok(store.typed().shared(&object.name).map_or(Lookup::Absent, Lookup::Found)),
                Some(trouble) => Err(trouble.clone()),
                None => Ok(Lookup::Unread),
            };
            (object, found)
        };
        let mut stored = Self {
            inputs: plain_inputs(recipe).map(input).collect(),
            sources: recipe.sources().map(source).collect(),
            observations: secrets_of(world, recipe.subject, &recipe.observed_secret(&ContentHash::default()).name),
            account: world.account.clone(),
            seed: world.seed,
            is_blind: !world.within(&SECRETS, namespace).store.synced,
            ..Self::default()
        };
        let (uid, prefix) = (recipe.subject.uid(), format!("{}-revision-", recipe.stem()));
        for (name, view) in world.within(&SECRETS, namespace).named_like(&prefix) {
            let Ok(number) = name[prefix.len()..].parse().map(Revision) else { continue };
            stored.highest_taken = stored.highest_taken.max(Some(number));
            if let Some(mark) =
                view.revision.as_deref().filter(|mark| mark.number == number && mark.owner.uid.as_ref() == Some(&uid))
            {
                let content = fetch::<RevisionContent>(world, namespace, &recipe.revision_secret(number))
                    .and_then(|fetch| Some(world.content::<RevisionContent>(&fetch)?.0.clone()));
                stored.revisions.insert(number, StoredRevision { uid: view.uid.clone(), mark: mark.clone(), content });
            }
        }
        stored
    }

    /// Whether a revision's content may yet arrive.
    pub fn is_unread(&self, revision: Revision) -> bool {
        self.is_blind || self.revisions.get(&revision).is_some_and(|stored| stored.content.is_none())
    }

    pub fn content(&self, revision: Revision) -> Option<&Content> {
        self.revisions.get(&revision)?.content.as_ref()?.as_deref().ok()
    }
}

/// The subject's Secrets whose names start with `prefix`.
pub fn secrets_of(world: &World, subject: &dyn Subject, prefix: &str) -> BTreeMap<String, Uid> {
    let named = world.within(&SECRETS, subject.operand_namespace()).named_like(prefix);
    let ours = named.filter(|(_, view)| view.owner.as_ref().is_some_and(|owner| owner.is(subject)));
    ours.map(|(name, view)| (name.clone(), view.uid.clone())).collect()
}
