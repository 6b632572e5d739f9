//! The reader, on what the kubelet's reads differently from the specification. `tests/e2e/reading.rs` asks a real one.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::{Value, json};
use static_pod_operator::manifest::yaml::{self, YamlDocument, as_the_kubelet_reads};

#[test]
fn a_value_means_what_it_does_to_go_yaml() {
    for (text, expected) in [
        ("[y, No, on, OFF, yEs, ~, Null, 'no']", json!([true, false, true, false, "yEs", null, null, "no"])),
        ("[0644, 0o644, 0x1F, -0b11, 1_000, 089, +1, 0x]", json!([420, 420, 31, -3, 1000, 89, 1, "0x"])),
        (
            "[1.0, 1e3, .5, 1e999, 1:20, 2001-02-03, 1.2.3, -inf]",
            json!([1, 1000, 0.5, "1e999", "1:20", "2001-02-03", "1.2.3", "-inf"]),
        ),
        ("[!!str 1, !!int '2', !!float 3, !own 4, ! 5, !!binary aGk=]", json!(["1", 2, 3, "4", "5", "hi"])),
        ("!<tag:yaml.org,2002:str> 1", json!("1")),
        ("{on: 1, 0x10: 2, b: 1, b: 2}", json!({"true": 1, "16": 2, "b": 2})),
        ("{b: 0, <<: [{b: 1, c: 1, d: 1}, {b: 2, e: 2}], c: 3}", json!({"b": 1, "c": 3, "d": 1, "e": 2})),
        ("\"x\"# ours", json!("x")),
        ("[b,\nc, \"d\ne\"]", json!(["b", "c", "d e"])),
        (r#"["\'", '\''', "\\'", b\'c]"#, json!(["'", "\\'", "\\'", "b\\'c"])),
        ("[--at=:, b !c, {\"d\":[e]}]", json!(["--at=:", "b !c", {"d": ["e"]}])),
        ("|\n  b", json!("b")),
        ("|\n  b\n ", json!("b\n")),
        ("|\n  b\n   ", json!("b\n ")),
        ("|+\n  b\n\n ", json!("b\n\n")),
        ("b\n---\n[ nonsense", json!("b")),
    ] {
        assert_eq!(as_the_kubelet_reads(format!("a: {text}").as_bytes()), Some(json!({"a": expected})), "{text}");
    }
}

#[test]
fn a_manifest_means_what_the_kubelet_reads_in_its_bytes() {
    let marked = "\u{feff}a: é\r\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    for saved in
        ["a: é".into(), marked.into(), "\u{feff}{a: é}".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        let saved: Vec<u8> = saved;
        assert_eq!(as_the_kubelet_reads(&saved), Some(json!({"a": "é"})), "{saved:?}");
    }
    assert_eq!(as_the_kubelet_reads(b"{\"a\": \"\xe9\\ud800\"}"), Some(json!({"a": "\u{fffd}\u{fffd}"})));
    for refused in [&b"a: b # caf\xe9\n"[..], b" {a: b}", b"{} # no", b"{}{}", b"{\"a\": 1,}"] {
        assert_eq!(as_the_kubelet_reads(refused), None, "{refused:?}");
    }
}

#[test]
fn each_kind_of_fault_gets_its_own_advice_and_no_value_is_quoted() {
    for (text, expected) in [
        ("a: .inf", "out of range; put it in quotes"),
        ("a\0:\0 \0b\0", "as UTF-16 does"),
        ("a: *hunter2", "names an anchor"),
        ("a: !!int hunter2", "its tag"),
        ("a: [!hunter2, b]", "reads as a tag"),
        ("a: \"hunter2\\", "file:1: the quote that opens here"),
        ("a: \"hunter2\\q\"", "a backslash"),
        ("a: [hunter2?]", "with ? must be in quotes"),
        ("a: b\nc: hunter2: d", "file:2: a colon"),
        ("a:\n  b: 1\n c: 2", "file:3: this does not line up"),
        ("a: 1\n~: 2", "file:2: a key cannot be"),
        ("<<: hunter2", "takes a map"),
        ("%YAML 1.2\n---\na: b", "only YAML 1.1"),
        ("a: 1\na: 2", "file:2: \"a\" is a duplicate key; keep one"),
        ("{\"a\": 1,\n\"a\": 2}", "file:2: \"a\" is a duplicate"),
        (&("[".repeat(60) + &"]".repeat(60)), "48 levels"),
        (&format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(10_000)), "aliases make it too large"),
    ] {
        let problem = YamlDocument::read("file", text.as_bytes()).err().unwrap().to_string();
        assert!(problem.contains(expected) && !problem.contains("hunter2"), "{expected}: {problem}");
    }
}

#[test]
fn many_small_documents_are_read_and_keep_their_lines() {
    let mut text = String::new();
    (0..20_000).for_each(|number| write!(text, "---\ndata:\n  a.b: [{number}]\n").unwrap());
    let documents = YamlDocument::read_all("file", text.as_bytes()).unwrap();
    assert_eq!((documents.len(), documents[19_999].fault("data.a.b[0].c", "").line), (20_000, Some(60_000)));
}

fn noise(rng: &mut Rng, most: usize) -> String {
    const WORDS: &str = "a¦0¦1¦7¦e¦x¦_¦.¦+¦y¦no¦null¦~¦0o¦0b¦inf¦é¦😀¦\u{85}¦\u{2028}¦\u{feff}¦\u{a0}¦\r¦\t¦\n¦\n¦\n  ¦ ¦ ¦: ¦- ¦\
        ---¦...¦<<¦!!¦!<¦&a ¦*a¦%TAG ¦%YAML ¦\\u¦|\n ¦>+\n ";
    let words: Vec<&str> = WORDS.split('¦').chain("-?:,[]{}#&*!|>'\"%@`\\=".split_inclusive(|_| true)).collect();
    (0..rng.usize(..most)).map(|_| words[rng.usize(..words.len())]).collect()
}

#[test]
fn no_text_makes_the_reader_panic() {
    for seed in 0..60_000 {
        let mut rng = Rng::with_seed(seed);
        let text = ["", "a: ", "[", "{\"a\": \""][rng.usize(..4)].to_owned() + &noise(&mut rng, 14);
        let read = std::panic::catch_unwind(|| YamlDocument::read_manifest("file", text.as_bytes()).is_ok());
        assert!(read.is_ok(), "{text:?}");
    }
}

#[test]
fn what_is_written_reads_back_the_same() {
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let value: Value = json!({"a": [noise(&mut rng, 5), 0.5], "b": {noise(&mut rng, 4): noise(&mut rng, 40)}});
        for written in [yaml::write(&value).unwrap(), value.to_string()] {
            assert_eq!(as_the_kubelet_reads(written.as_bytes()).as_ref(), Some(&value), "{written}");
        }
    }
}
