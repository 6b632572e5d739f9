//! Amounts of resources, as Kubernetes writes them.

use serde_json::Value;

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// In cores, bytes or pieces. `None` if it is no quantity.
pub(crate) fn amount(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str().map(str::trim) else { return value.as_f64() };
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let power = |units: &[&str], first: i32| (first..).zip(units).find(|(_, unit)| **unit == suffix).map(|it| it.0);
    let unit = power(&DECIMAL, -3).map(|it| 1000_f64.powi(it)).or(power(&BINARY, 1).map(|it| 1024_f64.powi(it)))?;
    // An exponent takes the place of a suffix.
    let number: f64 = number.parse().ok().filter(|_| suffix.is_empty() || !number.contains(['e', 'E']))?;
    Some(number * unit)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_notation_is_read() {
        for (written, expected) in
            [(json!(2), 2.0), (json!(0.5), 0.5), (json!("250m"), 0.25), (json!("1.5Ki"), 1536.0), (json!("1e3"), 1e3)]
        {
            assert_eq!(amount(&written), Some(expected), "{written}");
        }
        for written in ["", "Mi", "1GB", "1K", "1 Mi", "1e3k", "inf", "1,5"] {
            assert_eq!(amount(&json!(written)), None, "{written}");
        }
    }
}
