//! What a scalar means to go-yaml, once Kubernetes has made JSON of it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Number, Value};

pub(super) const STANDARD_TAG: &str = "tag:yaml.org,2002:";

pub(super) fn resolve(text: String, tag: Option<&str>, is_plain: bool) -> Result<Value, &'static str> {
    let fits: fn(&Value) -> bool = match tag.map(|tag| tag.strip_prefix(STANDARD_TAG)) {
        None if is_plain => |_| true,
        Some(Some("null")) => Value::is_null,
        Some(Some("bool")) => Value::is_boolean,
        Some(Some("int")) if integer(&text.replace('_', "")).is_some() => Value::is_number,
        Some(Some("int")) => |_| false,
        Some(Some("float")) => Value::is_number,
        Some(Some("binary")) => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            return Ok(String::from_utf8_lossy(&bytes.map_err(|_| "a !!binary value must be base64")?).into());
        }
        _ => return Ok(text.into()),
    };
    Some(guess(text)?).filter(fits).ok_or("this value is not of the type that its tag names; remove the tag")
}

/// Dates and the likes of `1:20` stay text.
fn guess(text: String) -> Result<Value, &'static str> {
    Ok(match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        word if matches!(word, ".nan" | ".NaN" | ".NAN")
            || matches!(word.strip_prefix(['+', '-']).unwrap_or(word), ".inf" | ".Inf" | ".INF") =>
        {
            return Err("this value reads as a number that is out of range; put it in quotes");
        }
        word => number(word).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(word: &str) -> Option<Number> {
    let digits = word.replace('_', "");
    match word.bytes().next()? {
        b'0'..=b'9' | b'+' | b'-' => integer(&digits).or_else(|| float(&digits)),
        b'.' => {
            let is_digit = |at: usize| word.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
            float(&digits).filter(|_| word.match_indices('_').all(|(at, _)| is_digit(at - 1) && is_digit(at + 1)))
        }
        _ => None,
    }
}

fn integer(word: &str) -> Option<Number> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    match word.as_bytes() {
        [b'-', ..] => 0_i64.checked_sub_unsigned(size).map(Number::from),
        [b'+', ..] => i64::try_from(size).ok().map(Number::from),
        _ => Some(size.into()),
    }
}

/// JSON has no `1.0`, so a field that takes an integer takes that too.
fn float(word: &str) -> Option<Number> {
    let value: f64 = word.parse().ok()?;
    value.to_string().parse::<i64>().map(Number::from).ok().or_else(|| Number::from_f64(value))
}
