//! Finding etcd's arguments behind shells and other wrappers. It follows no control flow and runs nothing, so the
//! running process has the last word.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

pub(super) type Variables = BTreeMap<String, String>;

const SHELLS: [&str; 4] = ["sh", "bash", "ash", "dash"];
/// Words that may come before a command or an assignment.
const PREFIXES: [&str; 7] = ["exec", "export", "env", "then", "else", "do", "{"];
/// Programs that run the command which follows their own arguments.
const WRAPPERS: [&str; 11] =
    ["tini", "dumb-init", "catatonit", "go-runner", "nice", "ionice", "chrt", "taskset", "numactl", "gosu", "su-exec"];
/// Scripts may read each other in a circle.
const MOST_SCRIPTS: usize = 16;

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn is_etcd(word: &str) -> bool {
    let is_version = |rest: &str| rest.trim_start_matches(['-', 'v']).starts_with('3');
    base_name(word).strip_prefix("etcd").is_some_and(|rest| rest.is_empty() || is_version(rest))
}

/// Whether etcd would be a member with these arguments.
pub(super) fn is_member(arguments: &[String]) -> bool {
    !arguments.first().is_some_and(|first| ["gateway", "grpc-proxy", "--version"].contains(&first.as_str()))
}

pub(super) struct Shell<'a> {
    pub variables: Variables,
    /// Reads a file of the container.
    read: &'a dyn Fn(&str) -> Option<Vec<u8>>,
    scripts: usize,
}

impl<'a> Shell<'a> {
    pub fn new(variables: Variables, read: &'a dyn Fn(&str) -> Option<Vec<u8>>) -> Self {
        Self { variables, read, scripts: 0 }
    }

    /// The arguments of the etcd that a command starts, if it starts one.
    pub fn run(&mut self, mut words: &[String]) -> Option<Vec<String>> {
        while let [first, rest @ ..] = words {
            match first.split_once('=').filter(|(name, _)| name.chars().all(is_in_name)) {
                Some((name, value)) => drop(self.variables.insert(name.into(), value.into())),
                None if PREFIXES.contains(&base_name(first)) => {}
                None if WRAPPERS.contains(&base_name(first)) => {
                    let is_program = |word: &String| is_etcd(word) || SHELLS.contains(&base_name(word));
                    // The last, since an account called etcd may come first.
                    let start = rest.iter().position(is_program)?;
                    words = &rest[start + rest[start + 1..].iter().take_while(|word| is_program(word)).count()..];
                    continue;
                }
                None => return self.start(first, rest),
            }
            words = rest;
        }
        None
    }

    fn start(&mut self, program: &str, arguments: &[String]) -> Option<Vec<String>> {
        if is_etcd(program) {
            return Some(arguments.to_vec()).filter(|arguments| is_member(arguments));
        }
        let file = |path: &str| String::from_utf8((self.read)(path)?).ok();
        let is_option = |word: &&String| word.starts_with('-');
        let script = if SHELLS.contains(&base_name(program)) || [".", "source"].contains(&program) {
            let text =
                arguments.iter().position(|word| is_option(&word) && !word.starts_with("--") && word.contains('c'));
            let operand =
                arguments.iter().skip(text.unwrap_or(0)).find(|word| !is_option(word) && *word != "pipefail")?;
            if text.is_some() { operand.clone() } else { file(operand)? }
        } else {
            file(program).filter(|text| text.starts_with("#!"))?
        };
        self.scripts += 1;
        let mut text = script.chars().peekable();
        while text.peek().is_some() && self.scripts <= MOST_SCRIPTS {
            let words = self.command(&mut text);
            if let found @ Some(_) = self.run(&words) {
                return found;
            }
        }
        None
    }

    /// The words of the next simple command.
    fn command(&self, text: &mut Peekable<Chars>) -> Vec<String> {
        let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
        while let Some(next) = text.next() {
            match (quote, next) {
                (Some(open), _) if open == next => quote = None,
                (Some('\''), _) => word.push(next),
                (_, '\\') => word.extend(text.next().filter(|escaped| *escaped != '\n')),
                (_, '$') => word.push_str(&self.expansion(text)),
                (None, '\'' | '"') => quote = Some(next),
                (None, '#') if word.is_empty() => while text.next_if(|skipped| *skipped != '\n').is_some() {},
                (None, ';' | '&' | '|' | '\n' | '(' | ')') => break,
                (None, _) if next.is_whitespace() => words.push(std::mem::take(&mut word)),
                _ => word.push(next),
            }
        }
        words.push(word);
        words.retain(|word| !word.is_empty());
        words
    }

    /// What follows a `$`. A command's output is unknown, and so empty.
    fn expansion(&self, text: &mut Peekable<Chars>) -> String {
        let name: String = match text.next_if(|open| ['{', '('].contains(open)) {
            Some('{') => text.by_ref().take_while(|next| *next != '}').collect(),
            Some(_) => text.by_ref().take_while(|next| *next != ')').filter(|_| false).collect(),
            None => std::iter::from_fn(|| text.next_if(|next| is_in_name(*next))).collect(),
        };
        let (name, default) = name.split_once(":-").unwrap_or((&name, ""));
        // Assignments can double a value at each step.
        let value = self.variables.get(name).filter(|value| (1..=4096).contains(&value.len()));
        value.map_or(default, String::as_str).into()
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}
