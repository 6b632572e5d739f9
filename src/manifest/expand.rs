//! `${{ … }}`: per-node values in a template.
//!
//! Expansion works on parsed strings, once, so a value can neither change the document's structure nor be
//! expanded itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Invalid;

const OPEN: &str = "${{";
const CLOSE: &str = "}}";
const WAS_IPV6: &str = "ipv6";
/// The most that references may insert in one node's pod and files together. It is what a revision holds, so
/// anything that could be written out in full can be written with variables.
pub const MAX_INSERTED: usize = 1024 * 1024;

/// Something that a template can ask about a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    Name,
    Ip,
    Label(String),
    Annotation(String),
    Var(String),
}

impl Display for Reference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name => f.write_str("node.name"),
            Self::Ip => f.write_str("node.ip"),
            Self::Label(key) => write!(f, "node.labels['{key}']"),
            Self::Annotation(key) => write!(f, "node.annotations['{key}']"),
            Self::Var(name) => write!(f, "vars.{name}"),
        }
    }
}

impl Reference {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let key = |map: &str| {
            let quoted = text.strip_prefix(map)?.strip_prefix('[')?.strip_suffix(']')?.trim();
            let key = ['\'', '"'].iter().find_map(|&quote| quoted.strip_prefix(quote)?.strip_suffix(quote))?;
            (!key.is_empty()).then(|| key.to_owned())
        };
        match text {
            "node.name" => Ok(Self::Name),
            "node.ip" => Ok(Self::Ip),
            _ if text.starts_with("vars.") => Ok(Self::Var(text["vars.".len()..].into())),
            _ => key("node.labels").map(Self::Label).or(key("node.annotations").map(Self::Annotation)).ok_or(format!(
                "${{{{ {text} }}}} is unknown; use node.name, node.ip, vars.NAME, node.labels['key'] or \
                 node.annotations['key'], or write $${{{{ for a literal ${{{{"
            )),
        }
    }
}

/// One node's answers to a template's references.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Facts(BTreeMap<String, String>);

impl FromIterator<(Reference, String)> for Facts {
    fn from_iter<I: IntoIterator<Item = (Reference, String)>>(answers: I) -> Self {
        Self(answers.into_iter().map(|(reference, value)| (reference.to_string(), value)).collect())
    }
}

impl Facts {
    /// Notes that the override with this index applies to the node.
    pub fn add_override(&mut self, index: usize) {
        self.0.insert(format!("overrides[{index}]"), String::new());
    }

    pub fn is_overridden_by(&self, index: usize) -> bool {
        self.0.contains_key(&format!("overrides[{index}]"))
    }

    pub fn define(&mut self, vars: &BTreeMap<String, String>) {
        self.0.extend(vars.iter().map(|(name, value)| (format!("vars.{name}"), value.clone())));
    }

    /// Gives another answer to a reference. What stands for an IPv6 address gets brackets as that would.
    pub fn replace(&mut self, reference: &Reference, answer: &str) {
        if self.is_ipv6() {
            self.0.insert(WAS_IPV6.into(), String::new());
        }
        self.0.insert(reference.to_string(), answer.into());
    }

    fn is_ipv6(&self) -> bool {
        self.0.contains_key(WAS_IPV6) || self.0.get(&Reference::Ip.to_string()).is_some_and(|ip| ip.contains(':'))
    }

    pub(crate) fn has(&self, reference: &Reference) -> bool {
        self.0.contains_key(&reference.to_string())
    }

    fn answer(&self, reference: &Reference) -> Result<&str, String> {
        self.0.get(&reference.to_string()).map(String::as_str).ok_or_else(|| match reference {
            Reference::Var(_) => format!("the node has no value for {reference}; add one to spec.vars or an override"),
            _ => format!("the node has no {reference}; add it to the Node"),
        })
    }
}

/// Whether `text` holds anything for [`expand`] to replace.
pub fn is_templated(text: &str) -> bool {
    text.contains(OPEN)
}

/// The text that expands to `text`.
pub fn escape(text: &str) -> String {
    text.replace(OPEN, "$${{")
}

/// `text` as a template, with the node's own name and address as references.
pub(crate) fn with_references(text: &str, facts: &Facts) -> String {
    let templated = [Reference::Name, Reference::Ip].iter().fold(escape(text), |text, reference| {
        replace_word(&text, facts.answer(reference).unwrap_or_default(), &format!("${{{{ {reference} }}}}"))
    });
    // A `$` just before the name would turn the reference into an escape.
    if expand_text(&templated, facts).is_ok_and(|expanded| expanded == text) { templated } else { escape(text) }
}

/// 10.0.0.1 is not in 10.0.0.12, nor node-1 in node-10.
fn replace_word(text: &str, word: &str, with: &str) -> String {
    let is_part = |c: char| c.is_ascii_alphanumeric();
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once(word).filter(|_| !word.is_empty()) {
        result.push_str(before);
        let is_whole = !result.ends_with(|c| is_part(c) || c == '.') && !after.starts_with(is_part);
        result.push_str(if is_whole { with } else { word });
        rest = after;
    }
    result + rest
}

/// Everything that `template` asks about a node.
pub(crate) fn references(template: &Value) -> Result<BTreeSet<Reference>, Invalid> {
    let mut found = BTreeSet::new();
    replace(&mut template.clone(), false, &mut |reference| {
        found.insert(reference);
        Ok("")
    })?;
    Ok(found)
}

pub fn expand(template: &Value, facts: &Facts) -> Result<Value, Invalid> {
    Budget::default().expand(template.clone(), facts)
}

pub fn expand_text(text: &str, facts: &Facts) -> Result<String, String> {
    Budget::default().expand_text(text, facts)
}

/// Counts what has been inserted, across all that is expanded for one node.
#[derive(Default)]
pub(crate) struct Budget {
    inserted: usize,
}

impl Budget {
    pub fn expand(&mut self, mut template: Value, facts: &Facts) -> Result<Value, Invalid> {
        replace(&mut template, facts.is_ipv6(), &mut |reference| self.spend(facts.answer(&reference)?))?;
        Ok(template)
    }

    pub fn expand_text(&mut self, text: &str, facts: &Facts) -> Result<String, String> {
        replace_in(text, facts.is_ipv6(), &mut |reference| self.spend(facts.answer(&reference)?))
    }

    pub fn is_exceeded(&self) -> bool {
        self.inserted > MAX_INSERTED
    }

    /// The error names no reference, so it may be shown for a Secret's text too.
    fn spend<'a>(&mut self, answer: &'a str) -> Result<&'a str, String> {
        self.inserted = self.inserted.saturating_add(answer.len());
        if self.is_exceeded() {
            return Err(format!(
                "with this, ${{{{ … }}}} inserts more than {MAX_INSERTED} bytes (1 MiB) in one pod and its files; use \
                 large values less often, or mount them as files"
            ));
        }
        Ok(answer)
    }
}

type Resolver<'a, 'b> = dyn FnMut(Reference) -> Result<&'b str, String> + 'a;

fn replace(value: &mut Value, is_ipv6: bool, answer: &mut Resolver) -> Result<(), Invalid> {
    match value {
        Value::String(text) if is_templated(text) => {
            *text = replace_in(text, is_ipv6, answer).map_err(|problem| Invalid::new("", problem))?;
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                replace(item, is_ipv6, answer).map_err(|invalid| invalid.within(&format!("[{index}]")))?;
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                if is_templated(key) {
                    return Err(Invalid::new(format!(".{key}"), "${{ … }} works in values, not in keys"));
                }
                replace(field, is_ipv6, answer).map_err(|invalid| invalid.within(&format!(".{key}")))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn replace_in(mut text: &str, is_ipv6: bool, answer: &mut Resolver) -> Result<String, String> {
    let mut result = String::new();
    while let Some((before, after)) = text.split_once(OPEN) {
        if let Some(before) = before.strip_suffix('$') {
            result.extend([before, OPEN]);
            text = after;
        } else {
            let (name, rest) =
                after.split_once(CLOSE).ok_or("${{ is never closed; add }}, or write $${{ for a literal ${{")?;
            let reference = Reference::parse(name.trim())?;
            let has_brackets = is_ipv6 && reference == Reference::Ip && is_host(before, rest);
            let [open, close] = if has_brackets { ["[", "]"] } else { [""; 2] };
            result.extend([before, open, answer(reference)?, close]);
            text = rest;
        }
    }
    Ok(result + text)
}

/// Whether an address between these is in a URL or has a port, where one of IPv6 needs brackets.
fn is_host(before: &str, after: &str) -> bool {
    let is_port = |port: &str| port.starts_with(|first: char| first.is_ascii_digit() || first == '$');
    before.ends_with("://") || after.strip_prefix(':').is_some_and(is_port)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn facts(label: &str) -> Facts {
        [(Reference::Name, "a.example".to_owned()), (Reference::Label("k/v".into()), label.to_owned())]
            .into_iter()
            .collect()
    }

    #[test]
    fn only_our_syntax_is_expanded() {
        for (text, expected) in [
            ("--name=${{ node.name }}", "--name=a.example"),
            ("${{node.name}}${{ node.labels['k/v'] }}${{ node.labels[\"k/v\"] }}", "a.examplexx"),
            ("$${{ node.name }}", "${{ node.name }}"),
            ("$(X) ${X} {{ x }} $$ }}", "$(X) ${X} {{ x }} $$ }}"),
        ] {
            assert_eq!(expand(&json!([text]), &facts("x")).unwrap(), json!([expected]));
        }
    }

    #[test]
    fn an_ipv6_address_gets_brackets_where_it_is_a_host() {
        let at = |address: &str| Facts::from_iter([(Reference::Ip, address.to_owned())]);
        for (text, expected) in [
            ("@:8080", "[fd00::1]:8080"),
            ("@:$(PORT)", "[fd00::1]:$(PORT)"),
            ("http://@/", "http://[fd00::1]/"),
            ("http://[@]:80", "http://[fd00::1]:80"),
            ("--bind=@ @: up @/128", "--bind=fd00::1 fd00::1: up fd00::1/128"),
        ] {
            let template = text.replace('@', "${{ node.ip }}");
            assert_eq!(expand_text(&template, &at("fd00::1")).unwrap(), expected);
            assert_eq!(expand_text(&template, &at("10.0.0.1")).unwrap(), text.replace('@', "10.0.0.1"));
            let mut stand_in = at("fd00::1");
            stand_in.replace(&Reference::Ip, "$(IP)");
            assert_eq!(expand_text(&template, &stand_in).unwrap(), expected.replace("fd00::1", "$(IP)"));
        }
    }

    #[test]
    fn mistakes_name_their_field() {
        for (text, expected) in [
            ("${{ node.nmae }}", "is unknown"),
            ("${{ node.name }", "never closed"),
            ("${{ vars.X }}", "no value for vars.X"),
            ("${{ node.labels[k] }}", "is unknown"),
            ("${{ node.ip }}", "has no node.ip"),
        ] {
            let message = expand(&json!({"args": ["ok", text]}), &facts("x")).unwrap_err().to_string();
            assert!(message.starts_with(".args[1]: ") && message.contains(expected), "{message}");
        }
    }

    #[test]
    fn any_value_arrives_verbatim_and_any_text_can_be_escaped() {
        let pieces = ["${{", "}}", " node.name ", "\"", "\n", ": ", "$", "{", "é", "\\"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let template = json!({"a": "<${{ node.labels['k/v'] }}>", "b": text.replace("${{", "$${{")});
            assert_eq!(expand(&template, &facts(&text)).unwrap(), json!({"a": format!("<{text}>"), "b": text}));
        }
    }
}
