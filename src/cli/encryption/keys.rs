//! The edits that a rotation makes in an `EncryptionConfiguration`.

use serde_json::{Value, json};

use crate::manifest::container::{items, items_mut};
use crate::node::keys::LOCAL;

/// The keys of a rule's first provider, if it has them in the file.
fn writers(rule: &mut Value) -> Option<&mut Vec<Value>> {
    let provider = rule.pointer_mut("/providers/0")?.as_object_mut()?;
    provider.iter_mut().find(|(kind, _)| LOCAL.contains(&kind.as_str()))?.1.get_mut("keys")?.as_array_mut()
}

/// Makes the key the writer wherever a key in the file is. Returns whether there is such a rule.
pub(super) fn add(config: &mut Value, name: &str, secret: &str) -> bool {
    let lists = items_mut(config, "resources").filter_map(writers);
    lists.map(|keys| keys.insert(0, json!({"name": name, "secret": secret}))).count() > 0
}

pub(super) fn is_writer(config: &Value, name: &str) -> bool {
    items(&config["resources"]).any(|rule| writes(&mut rule.clone(), name))
}

fn writes(rule: &mut Value, name: &str) -> bool {
    writers(rule).is_some_and(|keys| keys.first().is_some_and(|key| key["name"] == name))
}

/// Takes every other key of the file out of the rules that write with this one.
pub(super) fn retire_others(config: &mut Value, name: &str) {
    for rule in items_mut(config, "resources") {
        if !writes(rule, name) {
            continue;
        }
        if let Some(keys) = writers(rule) {
            keys.truncate(1);
        }
        let is_kept =
            |(place, provider): &(usize, &Value)| *place == 0 || LOCAL.iter().all(|kind| provider[kind].is_null());
        rule["providers"] = items(&rule["providers"]).enumerate().filter(is_kept).map(|(_, it)| it.clone()).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_that_a_key_in_the_file_writes_are_changed() {
        let key = |name: &str| json!({"name": name, "secret": "s"});
        let (kms, identity, old) =
            (json!({"kms": {"name": "k"}}), json!({"identity": {}}), json!({"aesgcm": {"keys": [key("b")]}}));
        let file = |first: Value| json!({"resources": [{"providers": first}, {"providers": [identity, old]}, {"providers": [kms, old]}]});
        let mut config = file(json!([{"aescbc": {"keys": [key("a")]}}, old, kms, identity]));
        assert!(add(&mut config, "new", "s") && is_writer(&config, "new") && !is_writer(&config, "a"));
        assert_eq!(config, file(json!([{"aescbc": {"keys": [key("new"), key("a")]}}, old, kms, identity])));
        retire_others(&mut config, "new");
        assert_eq!(config, file(json!([{"aescbc": {"keys": [key("new")]}}, kms, identity])));
        assert!(!add(&mut file(json!([identity])), "new", "s"));
    }
}
