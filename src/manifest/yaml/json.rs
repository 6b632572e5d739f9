//! JSON as Go reads it into a pod, with the line of each field.

use serde_json::{Value, json};

use super::MAX_DEPTH;
use super::fault::Fault;
use super::tree::{Node, Parsed};

struct Reader<'a> {
    rest: &'a str,
    line: u64,
    repeats: Vec<(u64, String)>,
}

/// One value and nothing else, as the kubelet wants.
pub(super) fn only(text: &str) -> Result<Parsed, Fault> {
    let mut reader = Reader { rest: text, line: 1, repeats: Vec::new() };
    let parsed = reader.document()?;
    if reader.is_done() { Ok(parsed) } else { Err(reader.expected("the end of the file")) }
}

/// One value after another, as kubectl allows.
pub(super) fn all(text: &str) -> Result<Vec<Parsed>, Fault> {
    let mut reader = Reader { rest: text, line: 1, repeats: Vec::new() };
    std::iter::from_fn(|| (!reader.is_done()).then(|| reader.document())).collect()
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Parsed, Fault> {
        Ok(Parsed { node: self.value(0)?, repeats: std::mem::take(&mut self.repeats) })
    }

    fn expected(&self, what: &str) -> Fault {
        Fault::new(self.line, format!("a file that starts with {{ is read as JSON, which needs {what} here"))
    }

    fn skip_space(&mut self) {
        let length = self.rest.bytes().take_while(|byte| b" \t\r\n".contains(byte)).count();
        let (space, rest) = self.rest.split_at(length);
        (self.rest, self.line) = (rest, self.line + space.matches('\n').count() as u64);
    }

    fn is_done(&mut self) -> bool {
        self.skip_space();
        self.rest.is_empty()
    }

    fn takes(&mut self, sign: char) -> bool {
        self.skip_space();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Result<Node, Fault> {
        self.skip_space();
        let (mut node, end) = match self.rest.bytes().next() {
            Some(b'{' | b'[') if depth >= MAX_DEPTH => return Err(Fault::too_deep(self.line)),
            Some(b'{') => (Node::at(self.line, json!({})), '}'),
            Some(b'[') => (Node::at(self.line, json!([])), ']'),
            Some(b'"') => return Ok(Node::at(self.line, self.string()?.into())),
            _ => {
                let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let (word, rest) = self.rest.split_at(self.rest.bytes().take_while(is_part).count());
                self.rest = rest;
                return Ok(Node::at(self.line, serde_json::from_str(word).map_err(|_| self.expected("a value"))?));
            }
        };
        self.rest = &self.rest[1..];
        let mut is_first = true;
        while !self.takes(end) {
            if !std::mem::take(&mut is_first) && !self.takes(',') {
                return Err(self.expected(&format!("a comma or {end}")));
            }
            if end == ']' {
                node.push(self.value(depth + 1)?);
            } else {
                self.field(&mut node, depth + 1)?;
            }
        }
        Ok(node)
    }

    fn field(&mut self, map: &mut Node, depth: usize) -> Result<(), Fault> {
        let (key, line) = (self.string()?, self.line);
        if !self.takes(':') {
            return Err(self.expected("a colon"));
        }
        let mut field = self.value(depth)?;
        if let Some(earlier) = map.value.get_mut(&key) {
            field.value = read_over(earlier.take(), field.value);
        }
        if map.insert(&key, line, field) {
            self.repeats.push((line, key));
        }
        Ok(())
    }

    fn string(&mut self) -> Result<String, Fault> {
        if !self.takes('"') {
            return Err(self.expected("a key in double quotes"));
        }
        let mut text = String::new();
        loop {
            let length = self.rest.bytes().take_while(|byte| *byte >= b' ' && !b"\"\\".contains(byte)).count();
            let (plain, mut rest) = self.rest.split_at(length);
            text.push_str(plain);
            let mut units = Vec::new();
            while let Some((unit, after)) = escape(rest) {
                units.push(unit);
                rest = after;
            }
            // Half of a surrogate pair is replaced, not refused.
            text.push_str(&String::from_utf16_lossy(&units));
            self.rest = rest.strip_prefix('"').unwrap_or(rest);
            if rest.starts_with('"') {
                return Ok(text);
            } else if plain.is_empty() && units.is_empty() {
                return Err(self.expected("a closing quote or a valid escape"));
            }
        }
    }
}

/// The UTF-16 unit of the escape that `text` starts with, and what follows it.
fn escape(text: &str) -> Option<(u16, &str)> {
    let (letter, rest) = text.strip_prefix('\\')?.split_at_checked(1)?;
    if letter != "u" {
        return Some((b"\"\\/\x08\x0c\n\r\t"["\"\\/bfnrt".find(letter)?].into(), rest));
    }
    let (digits, rest) = rest.split_at_checked(4).filter(|(digits, _)| !digits.starts_with('+'))?;
    Some((u16::from_str_radix(digits, 16).ok()?, rest))
}

/// Go reads a repeated key into what it has already, so two objects add up, where in YAML the last would win.
fn read_over(earlier: Value, later: Value) -> Value {
    match (earlier, later) {
        (Value::Object(mut fields), Value::Object(more)) => {
            for (key, value) in more {
                let field = fields.entry(key).or_insert(Value::Null);
                *field = read_over(field.take(), value);
            }
            Value::Object(fields)
        }
        (Value::Array(items), Value::Array(later)) => {
            let earlier = items.into_iter().chain(std::iter::repeat(Value::Null));
            earlier.zip(later).map(|(earlier, later)| read_over(earlier, later)).collect()
        }
        (_, later) => later,
    }
}
