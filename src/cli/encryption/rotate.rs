//! `encryption rotate`. How far it has come shows in the Secret and in etcd, so any step can be done again.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use super::{keys, rewrite, rings};
use crate::api::labels::ROTATING;
use crate::api::{Moment, Revision, StaticPodSet};
use crate::cli::cluster::ask;
use crate::cli::workload::{Workload, unless_missing};
use crate::cli::{Outcome, following, output, program};
use crate::manifest::yaml;
use crate::node::keys::{Config, Keyring};
use crate::revision::{InputKind, inputs_by_liveness, revision_secret};

/// Has the whole of the Secret as it was applied, and so the old key.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Start the marks of tools that would put the old Secret back.
const TOOLS: [&str; 4] =
    ["argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/", "meta.helm.sh/"];

/// Where the set has its `EncryptionConfiguration`.
struct Source {
    secrets: Api<Secret>,
    secret: Secret,
    field: String,
    config: Value,
}

pub(super) async fn run(client: &Client, set: &StaticPodSet) -> Outcome {
    if let Some(brake) = following::brake(set) {
        return Err(format!("cannot rotate the key: {brake}").into());
    }
    let mut source = Source::find(client, set).await?;
    let key = if let Some(key) = source.secret.annotations().get(ROTATING) {
        output::tell("note", &format!("going on with the rotation to {key}"));
        key.clone()
    } else {
        following::complete(client, set.name()).await?;
        source.add_key().await?
    };
    if !keys::is_writer(&source.config, &key) {
        let (name, namespace) = (source.secret.name_any(), set.operand_namespace());
        let fix = format!("to start anew, run `kubectl -n {namespace} annotate secret {name} {ROTATING}-`");
        return Err(format!("Secret {name} has been edited, and {key} no longer writes; {fix}").into());
    }
    let again = |error| format!("{error}; run `{} encryption rotate` again to go on", program()).into();
    Box::pin(finish(client, set.name(), &mut source, &key)).await.map_err(again)
}

async fn finish(client: &Client, name: &str, source: &mut Source, key: &str) -> Outcome {
    let say = |step: &str| output::write(&crate::text::printable(&format!("{step}\n")));
    let mut alone = source.config.clone();
    keys::retire_others(&mut alone, key);
    if alone != source.config {
        say(&format!("1/4 rolling {key} out, first to read and then to write"))?;
        let set = following::complete(client, name).await?;
        say("2/4 rewriting the stored objects")?;
        rewrite::all(client, &set).await?;
        source.config = alone;
        source.save(key).await?;
    }
    say("3/4 retiring the old key")?;
    let set = following::complete(client, name).await?;
    say("4/4 purging it from the revisions and the nodes")?;
    purge(client, &set, source).await?;
    source.edit(json!({"metadata": {"annotations": {ROTATING: null}}})).await?;
    say(&format!(
        "{key} is the only key. Back up Secret {} and etcd now: older snapshots need the old key",
        source.secret.name_any()
    ))
}

/// Deletes the revisions that have a key which the latest lacks, whereupon the operator prunes them from the nodes.
async fn purge(client: &Client, set: &StaticPodSet, source: &Source) -> Outcome {
    let kept = Workload::Set(Box::new(set.clone())).revisions(client).await?;
    let now = Config::parse(source.config.to_string().as_bytes()).unwrap_or_default().ring;
    let (mut left, latest) = (Vec::<Revision>::new(), set.status().publication.latest_available_revision);
    for revision in kept {
        let has_old = |ring: &Keyring| ring.has_secret_beyond(&now);
        if Some(revision.number) < latest && revision.content.is_ok_and(|content| rings(&content).iter().any(has_old)) {
            let (name, how) = (revision_secret(set.name(), revision.number), DeleteParams::default());
            ask(&format!("delete Secret {name}"), unless_missing(source.secrets.delete(&name, &how))).await?;
        } else {
            left.push(revision.number);
        }
    }
    let is_purged = |set: &StaticPodSet| {
        let mut retained = set.status().members().flat_map(|entry| &entry.retention.retained_revisions);
        Ok(retained.all(|revision| left.contains(revision) || Some(*revision) > latest))
    };
    following::until(client, set.name(), is_purged).await.map(drop)
}

impl Source {
    async fn find(client: &Client, set: &StaticPodSet) -> Outcome<Self> {
        let (secrets, mut found) = (Api::<Secret>::namespaced(client.clone(), set.operand_namespace()), Vec::new());
        for input in inputs_by_liveness(set, false).iter().filter(|input| input.kind == InputKind::Secret) {
            let Some(secret) = ask(&format!("read {input}"), secrets.get_opt(&input.name)).await? else { continue };
            for (field, bytes) in secret.data.iter().flatten() {
                let source =
                    |config| Self { secrets: secrets.clone(), secret: secret.clone(), field: field.clone(), config };
                found.extend(Config::document(&bytes.0).map(source));
            }
        }
        let by_hand = format!("put a new key first, run `{} encryption rewrite`, and take the old key out", program());
        let Ok([source]) = <[Self; 1]>::try_from(found) else {
            let problem = "does not mount exactly one EncryptionConfiguration from a Secret";
            return Err(format!("{} {problem}; if it is a file on the nodes, {by_hand}", set.name()).into());
        };
        let mut marks = source.secret.labels().keys().chain(source.secret.annotations().keys());
        if !source.secret.owner_references().is_empty()
            || marks.any(|mark| TOOLS.iter().any(|tool| mark.starts_with(tool)))
        {
            let name = source.secret.name_any();
            return Err(format!(
                "another tool writes Secret {name}, and would take the new key away; in its source, {by_hand}"
            )
            .into());
        }
        Ok(source)
    }

    /// Returns its name.
    async fn add_key(&mut self) -> Outcome<String> {
        let (name, mut secret) = (format!("key-{}", Moment::now().whole_seconds()).replace(':', ""), [0; 32]);
        SystemRandom::new().fill(&mut secret).map_err(|_| "the system gave no random bytes")?;
        if !keys::add(&mut self.config, &name, &BASE64_STANDARD.encode(secret)) {
            let fix = format!("a KMS rotates its own keys; after that, run `{} encryption rewrite`", program());
            return Err(format!("no aescbc, aesgcm or secretbox key writes, so there is none to rotate ({fix})").into());
        }
        self.save(&name).await.map(|()| name)
    }

    async fn save(&mut self, key: &str) -> Outcome {
        let data = json!({&self.field: BASE64_STANDARD.encode(yaml::write(&self.config)?)});
        // The rewrite has given the Secret a new version, so only its content can show someone else's edit.
        let name = self.secret.name_any();
        let now = ask(&format!("read Secret {name}"), self.secrets.get(&name)).await?;
        if now.data != self.secret.data {
            return Err(format!("Secret {name} has been edited meanwhile").into());
        }
        let annotations = json!({ROTATING: key, LAST_APPLIED: null});
        let metadata = json!({"resourceVersion": now.resource_version(), "annotations": annotations});
        let Err(error) = self.edit(json!({"metadata": metadata, "data": data})).await else { return Ok(()) };
        // If the answer to it was lost, the edit has come into conflict with itself.
        self.secret = ask(&format!("read Secret {name}"), self.secrets.get(&name)).await?;
        if json!(self.secret.data)[&self.field] == data[&self.field] { Ok(()) } else { Err(error) }
    }

    async fn edit(&mut self, change: Value) -> Outcome {
        let (name, parameters) = (self.secret.name_any(), PatchParams::default());
        self.secret =
            ask(&format!("edit Secret {name}"), self.secrets.patch(&name, &parameters, &Patch::Merge(change))).await?;
        Ok(())
    }
}
