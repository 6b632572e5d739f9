//! The flags on a container's command line.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// The values of each flag, in order, by its name without two leading dashes.
pub type Flags = BTreeMap<String, Vec<String>>;

const LISTS: [&str; 2] = ["command", "args"];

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

/// A word's place: its index as it was read, and its rank among the values that have since been put there.
type Place = (usize, usize);

/// `command` or `args`, indexed so that an edit takes no pass over it.
struct List {
    words: BTreeMap<Place, String>,
    /// The places of each flag, by its name.
    flags: BTreeMap<String, BTreeSet<Place>>,
    /// From `--` on, where flags end.
    rest: Vec<String>,
    next_index: usize,
    is_edited: bool,
}

impl List {
    fn of(list: &Value) -> Self {
        let words = words(list);
        let (own, rest) = words.split_at(words.iter().position(|word| *word == "--").unwrap_or(words.len()));
        let rest = rest.iter().map(ToString::to_string).collect();
        let mut list =
            Self { words: BTreeMap::new(), flags: BTreeMap::new(), rest, next_index: own.len(), is_edited: false };
        own.iter().enumerate().for_each(|(index, word)| list.insert((index, 0), (*word).into()));
        list
    }

    fn is_empty(&self) -> bool {
        self.words.is_empty() && self.rest.is_empty()
    }

    fn insert(&mut self, place: Place, word: String) {
        if let Some(flag) = flag_of(&word) {
            self.flags.entry(name(flag).into()).or_default().insert(place);
        }
        self.words.insert(place, word);
    }

    /// The word that a flag with no `=` takes: the next, unless that is a flag too.
    fn taken_by(&self, flag: Place) -> Option<(Place, &str)> {
        let mut words = self.words.range(flag..);
        words.next().filter(|(_, word)| !word.contains('='))?;
        words.next().filter(|(_, word)| !word.starts_with('-')).map(|(place, word)| (*place, word.as_str()))
    }

    fn values(&self, flag: &str) -> impl Iterator<Item = String> {
        self.flags.get(flag).into_iter().flatten().map(|place| {
            let own = self.words.get(place).and_then(|word| word.split_once('=')).map(|(_, value)| value);
            own.or(self.taken_by(*place).map(|(_, word)| word)).unwrap_or("true").into()
        })
    }

    /// Returns the index at which the flag first stood. A switch takes no word.
    fn remove(&mut self, flag: &str, is_switch: bool) -> Option<usize> {
        let places = self.flags.remove(flag)?;
        let taken: Vec<Place> = places.iter().filter_map(|place| Some(self.taken_by(*place)?.0)).collect();
        for place in places.iter().chain(taken.iter().filter(|_| !is_switch)) {
            self.words.remove(place);
        }
        places.first().map(|(index, _)| *index)
    }
}

/// A container's command line, open for any number of edits.
pub struct CommandLine([List; 2]);

impl CommandLine {
    fn of(container: &Value) -> Self {
        Self(LISTS.map(|list| List::of(&container[list])))
    }

    fn values(&self, flag: &str) -> Vec<String> {
        self.0.iter().flat_map(|list| list.values(flag)).collect()
    }

    /// Gives the flag these values where it first stands, or after the other flags. With none, it goes.
    pub fn set(&mut self, flag: &str, values: &[String]) {
        let is_switch = matches!(values, [value] if value == "true" || value == "false");
        let dashes = if flag.starts_with('-') { "" } else { "--" };
        let mut new: Vec<String> = values.iter().map(|value| format!("{dashes}{flag}={value}")).collect();
        // Arguments follow the command, and stand alone where the image has the command.
        let [command, args] = &self.0;
        let last = usize::from(!args.is_empty() || command.is_empty());
        for (number, list) in self.0.iter_mut().enumerate() {
            let end = (number == last && !new.is_empty()).then_some(list.next_index);
            let Some(index) = list.remove(flag, is_switch).or(end) else { continue };
            (list.next_index, list.is_edited) = (list.next_index.max(index + 1), true);
            new.drain(..).enumerate().for_each(|(rank, word)| list.insert((index, rank), word));
        }
    }

    /// Gives the flag once more. A program that takes the last value still parses the others, and so finds their typos.
    pub fn outrank(&mut self, flag: &str, value: &str) {
        let mut values = self.values(flag);
        values.push(value.into());
        self.set(flag, &values);
    }

    /// Adds to a flag that holds a comma-separated list. `KEY=VALUE` replaces the item of that key.
    pub fn extend(&mut self, flag: &str, items: &[String]) {
        fn key(item: &str) -> &str {
            item.split_once('=').map_or(item, |(key, _)| key)
        }
        let mut values = self.values(flag);
        let owners = values.pop().unwrap_or_default();
        let mut list: Vec<&str> = owners.split(',').filter(|item| !item.is_empty()).collect();
        let mut places: BTreeMap<&str, usize> = BTreeMap::new();
        places.extend(list.iter().enumerate().rev().map(|(place, item)| (key(item), place)));
        for item in items.iter().flat_map(|items| items.split(',')).map(str::trim).filter(|item| !item.is_empty()) {
            let place = *places.entry(key(item)).or_insert(list.len());
            match list.get_mut(place) {
                Some(old) => *old = item,
                None => list.push(item),
            }
        }
        values.push(list.join(","));
        self.set(flag, &values);
    }
}

pub fn read(container: &Value) -> Flags {
    let line = CommandLine::of(container);
    line.0.iter().flat_map(|list| list.flags.keys()).map(|flag| (flag.clone(), line.values(flag))).collect()
}

/// Reads and writes the command line once, however many flags `change` sets.
pub fn edit(container: &mut Value, change: impl FnOnce(&mut CommandLine)) {
    let mut line = CommandLine::of(container);
    change(&mut line);
    for (key, list) in LISTS.into_iter().zip(line.0).filter(|(_, list)| list.is_edited) {
        container[key] = list.words.into_values().chain(list.rest).collect();
    }
}

/// One [`CommandLine::set`].
pub fn set(container: &mut Value, flag: &str, values: &[String]) {
    edit(container, |line| line.set(flag, values));
}

/// One [`CommandLine::extend`].
pub fn extend(container: &mut Value, flag: &str, items: &[String]) {
    edit(container, |line| line.extend(flag, items));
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
    use serde_json::json;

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
    fn many_edits_at_once_give_what_they_give_one_by_one() {
        let (words, names) = (["--a", "--a=1", "--b", "--b=2", "-c", "x", "--"], ["a", "b", "-c", "d"]);
        let values = [&[][..], &["true".to_owned()], &["3".to_owned(), "4".to_owned()]];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut list = || (0..rng.usize(..5)).map(|_| rng.choice(words).unwrap()).collect::<Vec<_>>();
            let mut singly = json!({"command": list(), "args": list()});
            let mut at_once = singly.clone();
            let edits: Vec<_> = (0..4).map(|_| (rng.choice(names).unwrap(), rng.choice(values).unwrap())).collect();
            for (flag, values) in &edits {
                set(&mut singly, flag, values);
            }
            edit(&mut at_once, |line| edits.iter().for_each(|(flag, values)| line.set(flag, values)));
            assert_eq!(at_once, singly);
        }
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
