//! The flags on a container's command line.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};

/// The values of each flag, in order, by its name without two leading dashes.
pub type Flags = BTreeMap<String, Vec<String>>;

const LISTS: [&str; 2] = ["command", "args"];

/// One use of a flag in a list of words.
struct Use<'a> {
    name: &'a str,
    value: &'a str,
    words: Range<usize>,
}

/// The name by which [`Flags`] knows a flag, however a person has written it. One dash stays, since some programs
/// take no other.
pub fn name(written: &str) -> &str {
    written.strip_prefix("--").unwrap_or(written)
}

/// `--name` of `--name=value` or `--name`.
pub(crate) fn flag_of(word: &str) -> Option<&str> {
    word.starts_with('-').then(|| word.split_once('=').map_or(word, |(flag, _)| flag))
}

fn words(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|word| word.as_str().unwrap_or_default()).collect()
}

/// Flags end at `--`.
fn end(words: &[&str]) -> usize {
    words.iter().position(|word| *word == "--").unwrap_or(words.len())
}

/// A flag with no `=` takes the next word, unless that is a flag too or `is_switch` knows better.
fn uses<'a>(words: &[&'a str], is_switch: impl Fn(&str) -> bool) -> Vec<Use<'a>> {
    let words = &words[..end(words)];
    let flags = words.iter().enumerate().filter_map(|(index, word)| Some((index, word, name(flag_of(word)?))));
    let each = flags.map(|(index, word, name)| match (word.split_once('='), words.get(index + 1)) {
        (Some((_, value)), _) => Use { name, value, words: index..index + 1 },
        (None, Some(value)) if !value.starts_with('-') && !is_switch(name) => {
            Use { name, value, words: index..index + 2 }
        }
        (None, _) => Use { name, value: "true", words: index..index + 1 },
    });
    each.collect()
}

pub fn read(container: &Value) -> Flags {
    let mut flags = Flags::new();
    for found in LISTS.iter().flat_map(|list| uses(&words(&container[list]), |_| false)) {
        flags.entry(found.name.into()).or_default().push(found.value.into());
    }
    flags
}

/// Gives the flag these values where it first stands, or after the other flags. With none, it goes.
pub fn set(container: &mut Value, flag: &str, values: &[String]) {
    let is_switch = matches!(values, [value] if value == "true" || value == "false");
    let dashes = if flag.starts_with('-') { "" } else { "--" };
    let mut new: Vec<String> = values.iter().map(|value| format!("{dashes}{flag}={value}")).collect();
    // Arguments follow the command, and stand alone where the image has the command.
    let is_filled = |list: &str| !words(&container[list]).is_empty();
    let last = if is_filled("args") || !is_filled("command") { "args" } else { "command" };
    for list in LISTS {
        let old = words(&container[list]);
        let mut places: Vec<Range<usize>> = uses(&old, |name| is_switch && name == flag)
            .into_iter()
            .filter(|found| found.name == flag)
            .map(|found| found.words)
            .collect();
        if places.is_empty() && list == last && !new.is_empty() {
            places.push(end(&old)..end(&old));
        }
        let Some(first) = places.first().map(|place| place.start) else { continue };
        let mut edited: Vec<String> = old.into_iter().map(String::from).collect();
        for place in places.into_iter().rev() {
            edited.drain(place);
        }
        edited.splice(first..first, std::mem::take(&mut new));
        container[list] = json!(edited);
    }
}

/// Adds to a flag that holds a comma-separated list. `KEY=VALUE` replaces the item of that key.
pub fn extend(container: &mut Value, flag: &str, items: &[String]) {
    let mut values = read(container).remove(flag).unwrap_or_default();
    let owners = values.pop().unwrap_or_default();
    let mut list: Vec<&str> = owners.split(',').filter(|item| !item.is_empty()).collect();
    for item in items.iter().flat_map(|items| items.split(',')).map(str::trim).filter(|item| !item.is_empty()) {
        match list.iter_mut().find(|old| old.split('=').next() == item.split('=').next()) {
            Some(old) => *old = item,
            None => list.push(item),
        }
    }
    values.push(list.join(","));
    set(container, flag, &values);
}

/// Puts each run of `--name=value` in order of name, which changes nothing for the program.
pub(super) fn sort(container: &mut Value) {
    let key = |word: &Value| {
        Some(word.as_str()?.strip_prefix("--")?.split_once('=')?.0.to_owned()).filter(|name| !name.is_empty())
    };
    for list in LISTS {
        let Some(words) = container.get_mut(list).and_then(Value::as_array_mut) else { continue };
        for run in words.split_mut(|word| key(word).is_none()) {
            run.sort_by_key(key);
        }
    }
}

/// Whether the program's flags are inside a shell's script, where none of this reaches them.
pub fn is_scripted(container: &Value) -> bool {
    let line: Vec<&str> = LISTS.iter().flat_map(|list| words(&container[list])).collect();
    let is_shell = |word: &str| matches!(word.rsplit('/').next(), Some("sh" | "bash" | "ash" | "dash"));
    let runs_text = |word: &&str| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    line.split_first().is_some_and(|(program, rest)| is_shell(program) && rest.iter().any(runs_text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> Value {
        json!(text.split_whitespace().collect::<Vec<_>>())
    }

    #[test]
    fn a_flag_is_set_in_place_however_it_was_written() {
        for (before, flag, values, after) in [
            ("x --a=1 --b=2", "a", &["3"][..], "x --a=3 --b=2"),
            ("x --a=1", "b", &["2", "1"], "x --a=1 --b=2 --b=1"),
            ("x --a=1 --b=2 --a=3", "a", &["4"], "x --a=4 --b=2"),
            ("x --a 1 --b", "a", &["2"], "x --a=2 --b"),
            ("x --a 1 --b", "a", &[], "x --b"),
            ("x --a run", "a", &["false"], "x --a=false run"),
            ("x --a=1 --ab=2", "a", &[], "x --ab=2"),
            ("x -- --a=1", "a", &["2"], "x --a=2 -- --a=1"),
            ("x -v 1", "-v", &["2"], "x -v=2"),
            ("x", "a", &[], "x"),
        ] {
            let mut container = json!({"command": line(before)});
            set(&mut container, flag, &values.iter().map(ToString::to_string).collect::<Vec<_>>());
            assert_eq!(container, json!({"command": line(after)}), "{before}");
        }
    }

    #[test]
    fn a_new_flag_goes_last_and_an_old_one_stays_in_its_list() {
        let mut container = json!({"command": line("x --a=1"), "args": line("run")});
        set(&mut container, "a", &["2".into()]);
        set(&mut container, "b", &["3".into()]);
        assert_eq!(container, json!({"command": line("x --a=2"), "args": line("run --b=3")}));
    }

    #[test]
    fn a_list_keeps_the_owners_items() {
        let mut container = json!({"command": line("x --plugins=NodeRestriction --gates=A=true,B=true")});
        for _ in 0..2 {
            extend(&mut container, "plugins", &["Audit, Extra".into(), "NodeRestriction".into()]);
            extend(&mut container, "gates", &["A=false".into()]);
            extend(&mut container, "new", &["one".into()]);
            let expected = "x --plugins=NodeRestriction,Audit,Extra --gates=A=false,B=true --new=one";
            assert_eq!(container["command"], line(expected));
        }
    }
}
