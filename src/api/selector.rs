//! Choosing nodes by their labels.

use std::collections::BTreeMap;
use std::str::FromStr;

use kube::core::{Expression, Selector, SelectorExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::StaticPodSetSpec;
use super::names::{is_label_key, is_label_value};

/// A label selector. An empty one selects every node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Terms", into = "Terms")]
pub struct NodeSelector {
    terms: Terms,
    // Built once, because every plan matches it against every node.
    selector: Selector,
}

// As patterns, these cost nothing of the CEL budget, and the API server skips them when it writes a status.
const VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
// As short as it can be: the estimated cost of a CEL rule that uses it grows with its length.
const KEY: &str = r"^([a-z\d]+((\.|-+)[a-z\d]+)*/)?[^\W_]([-.\w]{0,61}[^\W_])?$";

// The stored form. It takes any text, so that an object with a mistake in it can be read, and told so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
struct Terms {
    /// Labels that a node must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("additionalProperties" = {"type": "string", "maxLength": 63, "pattern": VALUE}))]
    match_labels: BTreeMap<String, String>,
    /// Further requirements, all of which a node must meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
struct Requirement {
    /// The label's name.
    #[schemars(length(max = 317), pattern(KEY))]
    key: String,
    /// How the label is compared with `values`.
    operator: Operator,
    /// The values for `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), pattern(VALUE)))]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// A key or a value that Kubernetes does not allow in a label selector.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct InvalidSelector {
    /// Where it is, such as `matchExpressions[0].values[1]`.
    pub field: String,
    /// The key or the value, and what to write instead.
    pub problem: String,
}

impl InvalidSelector {
    /// The same mistake, placed in the object whose field `selector` holds the selector.
    #[must_use]
    pub fn under(self, selector: &str) -> Self {
        Self { field: format!("{selector}.{}", self.field), ..self }
    }
}

const NEEDS: &str = "This operator needs Kubernetes 1.30 or later.";
const KEY_FIX: &str = "write up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end, after an \
                       optional prefix such as example.com/";
const VALUE_FIX: &str = "write up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
const LIST_FIX: &str = "give each value as an item of its own in matchExpressions, as in values: [a, b]";

fn check_key(key: &str, field: impl Fn() -> String) -> Result<(), InvalidSelector> {
    if is_label_key(key) {
        return Ok(());
    }
    Err(InvalidSelector { field: field(), problem: format!("\"{key:.320}\" is not a label key; {KEY_FIX}") })
}

fn check_value(value: &str, field: impl Fn() -> String) -> Result<(), InvalidSelector> {
    if is_label_value(value) {
        return Ok(());
    }
    let fix = if value.contains(',') { LIST_FIX } else { VALUE_FIX };
    Err(InvalidSelector { field: field(), problem: format!("\"{value:.320}\" is not a label value; {fix}") })
}

/// Adds the CEL rules that are affordable once in a kind, but not in each of a thousand overrides: a map's keys can
/// have no pattern, and a pattern cannot say how to write a list.
pub(super) fn add_rules(selector: &mut Value) {
    let keys = (format!("self.all(key, key.matches(r'{KEY}'))"), format!("a key is not a label key; {KEY_FIX}"));
    let lists = (
        "self.all(term, !has(term.values) || size(term.values) == 0 || !term.values[0].contains(','))".to_owned(),
        format!("a label value cannot have a comma; {LIST_FIX}"),
    );
    for (field, (rule, message)) in [("matchLabels", keys), ("matchExpressions", lists)] {
        selector["properties"][field]["x-kubernetes-validations"] = json!([{
            // Older API servers run every rule for a write of the status too, which must not fail for a stored mistake.
            // One that is too old for that quotes the rule as it refuses the CRD, and so the comment.
            "rule": format!("(oldSelf.hasValue() && oldSelf.value() == self) || {rule} // {NEEDS}"),
            "message": message,
            "optionalOldSelf": true,
        }]);
    }
}

impl From<Terms> for NodeSelector {
    fn from(terms: Terms) -> Self {
        let labels = terms.match_labels.clone().into_iter().map(|(key, value)| Expression::Equal(key, value));
        let expressions =
            terms.match_expressions.iter().cloned().map(|Requirement { key, operator, values }| match operator {
                Operator::In => Expression::In(key, values.into_iter().collect()),
                Operator::NotIn => Expression::NotIn(key, values.into_iter().collect()),
                Operator::Exists => Expression::Exists(key),
                Operator::DoesNotExist => Expression::DoesNotExist(key),
            });
        Self { selector: labels.chain(expressions).collect(), terms }
    }
}

impl From<NodeSelector> for Terms {
    fn from(selector: NodeSelector) -> Self {
        selector.terms
    }
}

/// Selects the control plane's nodes. kubeadm leaves their label empty, and k3s and RKE2 set it to `true`.
impl Default for NodeSelector {
    fn default() -> Self {
        let key = "node-role.kubernetes.io/control-plane".into();
        let control_plane = Requirement { key, operator: Operator::Exists, values: Vec::new() };
        Terms { match_labels: BTreeMap::new(), match_expressions: vec![control_plane] }.into()
    }
}

impl NodeSelector {
    /// Whether an object with these labels is selected.
    ///
    /// ```
    /// use static_pod_operator::api::NodeSelector;
    ///
    /// let selector: NodeSelector = "zone=a,!spare".parse()?;
    /// assert!(selector.matches(&[("zone".into(), "a".into())].into()));
    /// assert!(!selector.matches(&[("zone".into(), "b".into())].into()));
    /// # Ok::<(), String>(())
    /// ```
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(labels)
    }

    /// The selector as a request's `labelSelector`. If it is [valid](Self::validate), the API server selects what
    /// [`matches`](Self::matches) does.
    ///
    /// ```
    /// use static_pod_operator::api::NodeSelector;
    ///
    /// assert_eq!(NodeSelector::default().query(), "node-role.kubernetes.io/control-plane");
    /// ```
    pub fn query(&self) -> String {
        self.selector.to_string()
    }

    /// The selector as the `matchExpressions` of a node affinity.
    pub fn requirements(&self) -> Vec<Value> {
        // From the terms as written: sorting their values would change a Deployment's pods.
        let Terms { match_labels, match_expressions } = &self.terms;
        let labels = match_labels.iter().map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
        labels.chain(match_expressions.iter().map(|requirement| json!(requirement))).collect()
    }

    /// Finds the first key or value that Kubernetes would refuse.
    ///
    /// ```
    /// use serde_json::json;
    /// use static_pod_operator::api::NodeSelector;
    ///
    /// let written = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a,b"]}]});
    /// let selector: NodeSelector = serde_json::from_value(written)?;
    /// assert_eq!(selector.validate().unwrap_err().field, "matchExpressions[0].values[0]");
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn validate(&self) -> Result<(), InvalidSelector> {
        for (key, value) in &self.terms.match_labels {
            check_key(key, || "matchLabels".into())?;
            check_value(value, || format!("matchLabels.{key}"))?;
        }
        for (index, Requirement { key, values, .. }) in self.terms.match_expressions.iter().enumerate() {
            check_key(key, || format!("matchExpressions[{index}].key"))?;
            for (place, value) in values.iter().enumerate() {
                check_value(value, || format!("matchExpressions[{index}].values[{place}]"))?;
            }
        }
        Ok(())
    }
}

impl StaticPodSetSpec {
    /// [Validates](NodeSelector::validate) the set's selector and those of its overrides.
    pub fn validate_selectors(&self) -> Result<(), InvalidSelector> {
        self.node_selector.validate().map_err(|invalid| invalid.under("spec.nodeSelector"))?;
        for (index, rule) in self.overrides.iter().enumerate() {
            let verdict = rule.node_selector.as_ref().map_or(Ok(()), NodeSelector::validate);
            verdict.map_err(|invalid| invalid.under(&format!("spec.overrides[{index}].nodeSelector")))?;
        }
        Ok(())
    }
}

/// Reads `key=value`, `key!=value`, `key` and `!key`, separated by commas, and accepts only a valid selector.
impl FromStr for NodeSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut terms = Terms::default();
        for term in text.split(',').map(str::trim).filter(|term| !term.is_empty()) {
            let (key, operator, value) = match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
                (Some((key, value)), ..) => (key, Operator::NotIn, Some(value)),
                (_, Some((key, value)), _) => (key, Operator::In, Some(value.trim_start_matches('='))),
                (.., Some(key)) => (key, Operator::DoesNotExist, None),
                _ => (term, Operator::Exists, None),
            };
            let (key, value) = (key.trim().to_owned(), value.map(|value| value.trim().to_owned()));
            if key.is_empty() || key.contains([' ', '(', ')']) {
                return Err(format!("cannot read {term:?}; write key=value, key!=value, key or !key"));
            }
            match (operator, value) {
                (Operator::In, Some(value)) if !terms.match_labels.contains_key(&key) => {
                    drop(terms.match_labels.insert(key, value))
                }
                (_, value) => {
                    terms.match_expressions.push(Requirement { key, operator, values: value.into_iter().collect() })
                }
            }
        }
        let selector = Self::from(terms);
        selector.validate().map_err(|invalid| invalid.problem)?;
        Ok(selector)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_follow_kubernetes() {
        let labels = [("zone".to_owned(), "a".to_owned())].into();
        for (key, operator, expected) in [
            ("zone", "In", true),
            ("rack", "In", false),
            ("zone", "NotIn", false),
            ("rack", "NotIn", true),
            ("zone", "Exists", true),
            ("rack", "Exists", false),
            ("zone", "DoesNotExist", false),
            ("rack", "DoesNotExist", true),
        ] {
            let selector = json!({"matchExpressions": [{"key": key, "operator": operator, "values": ["a"]}]});
            let selector: NodeSelector = serde_json::from_value(selector).unwrap();
            assert_eq!(selector.matches(&labels), expected, "{key} {operator}");
        }
        assert!(!NodeSelector::default().matches(&labels));
        for value in ["", "true"] {
            assert!(
                NodeSelector::default()
                    .matches(&[("node-role.kubernetes.io/control-plane".into(), value.into())].into())
            );
        }
    }

    #[test]
    fn a_flag_with_a_bad_key_or_value_is_refused_by_name() {
        for (flag, named) in
            [("zone=a b", "\"a b\""), ("zone!=-a", "\"-a\""), ("!a/b/c", "\"a/b/c\""), ("A.b/c=d", "\"A.b/c\"")]
        {
            let problem = flag.parse::<NodeSelector>().unwrap_err();
            assert!(problem.contains(named) && problem.contains("write up to 63"), "{flag}: {problem}");
        }
        assert_eq!("a.b/c=,d!=e,f,!g".parse::<NodeSelector>().unwrap().query(), "a.b/c=,d notin (e),f,!g");
    }
}
