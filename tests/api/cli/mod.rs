//! The commands, against a running operator.

mod deployments;
mod files;
mod outages;
mod rollouts;
mod salts;

use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::lab::Lab;
use crate::{assert_mentions, eventually};

const SECRET: &str = "correct-horse-battery";
const ESCAPES: &str = "\u{1b}]0;title\u{7}\u{9b}2J";

/// A command that has been started.
struct Run {
    child: Child,
    out: NamedTempFile,
    err: NamedTempFile,
}

pub struct Ended {
    code: i32,
    pub out: String,
    /// Both streams.
    pub all: String,
}

fn start_with(kubeconfig: &Path, words: &str) -> Run {
    let (out, err) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_static-pod-operator"));
    command.env_clear().arg("--kubeconfig").arg(kubeconfig).args(words.split(' '));
    let child =
        command.stdin(Stdio::null()).stdout(out.reopen().unwrap()).stderr(err.reopen().unwrap()).spawn().unwrap();
    Run { child, out, err }
}

fn start(lab: &Lab, words: &str) -> Run {
    start_with(lab.cluster.kubeconfig(), words)
}

#[track_caller]
pub fn run(lab: &Lab, words: &str, code: i32, mentions: &[&str]) -> Ended {
    start(lab, words).expect(code, mentions)
}

impl Run {
    fn printed(&self) -> [String; 2] {
        [&self.out, &self.err].map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into())
    }

    #[track_caller]
    fn until_it_says(&mut self, words: &str) {
        eventually(words, || self.printed().concat().contains(words) || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.printed().concat());
    }

    #[track_caller]
    fn end(mut self) -> Ended {
        let ended = testbed::wait_for("the command to end", crate::PATIENCE, || Ok(self.child.try_wait().unwrap()));
        let code = ended.unwrap_or_else(|error| panic!("{error}: {}", self.printed().concat())).code().unwrap();
        let [out, err] = self.printed();
        let all = out.clone() + &err;
        assert_harmless(&all);
        Ended { code, out, all }
    }

    #[track_caller]
    fn expect(self, code: i32, mentions: &[&str]) -> Ended {
        let ended = self.end();
        assert_eq!(ended.code, code, "{}", ended.all);
        assert_mentions(&ended.all, mentions);
        ended
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Ended {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// Held against everything that any command prints in these tests.
#[track_caller]
fn assert_harmless(text: &str) {
    use base64::Engine;
    let encoded = base64::engine::general_purpose::STANDARD.encode(SECRET);
    assert!(!text.contains(SECRET) && !text.contains(&encoded), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn file(objects: &[Value]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n")).unwrap();
    file
}
