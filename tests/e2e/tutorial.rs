//! The tutorial's own commands, in a shell. `UPDATE_DOCS=1` also records the README's picture from them.

use std::fmt::Write;
use std::os::unix::fs::symlink;
use std::process::Command;

use testbed::Options;

use crate::lab::{BINARY, Lab, PATIENCE, project};

#[test]
fn every_command_does_what_the_page_says() {
    let is_recording = std::env::var_os("UPDATE_DOCS").is_some();
    // The shared cluster's node names would not fit in the picture.
    let own = is_recording.then(|| Lab::boot(Options::nodes(3))).flatten();
    let shared = (!is_recording).then(Lab::shared).flatten();
    let Some(lab) = own.as_ref().or(shared.as_ref().map(|(lab, _)| *lab)) else { return };
    let home = tempfile::tempdir().unwrap();
    symlink(BINARY, home.path().join("static-pod-operator")).unwrap();
    symlink(testbed::find_tool("kubectl").unwrap(), home.path().join("kubectl")).unwrap();

    let page = std::fs::read_to_string(project("docs/tutorial.md")).unwrap();
    let steps = page.split_once("\n## 1.").unwrap().1;
    let blocks: Vec<_> = steps.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    assert!(blocks.len() > 10);
    for pair in blocks.chunks(2) {
        let [("sh", script), ("text", sample)] = pair else { panic!("commands need their output: {pair:?}") };
        let mut shell = Command::new("timeout");
        shell.args([&PATIENCE.as_secs().to_string(), "bash", "-eo", "pipefail", "-c", script]).current_dir(&home);
        shell.env_clear().env("HOME", home.path()).env("KUBECONFIG", lab.kubeconfig());
        let ended = shell.env("PATH", format!("{}:/usr/bin:/bin", home.path().display())).output().unwrap();
        let (printed, errors) = (String::from_utf8(ended.stdout).unwrap(), String::from_utf8_lossy(&ended.stderr));
        println!("$ {script}{printed}{errors}");
        assert_eq!(ended.status.code(), Some(script.ends_with("# exits with 1\n").into()), "{}", lab.diagnosis());
        // A sample is an excerpt, with its columns closed up.
        for cell in sample.lines().flat_map(|line| line.split("  ")) {
            assert!(printed.contains(cell.trim()), "{cell:?} is in the page, and was not printed");
        }
        if is_recording && sample.contains("run revision 2") {
            std::fs::write(project("docs/rollout.svg"), picture(script, &printed)).unwrap();
        }
    }
}

/// A terminal that shows `script` and what it printed.
fn picture(script: &str, printed: &str) -> String {
    let (typed, mut text) = (script.lines().map(|line| format!("$ {line}")), String::new());
    let lines: Vec<String> = typed.chain(printed.lines().map(String::from)).collect();
    for (row, line) in lines.iter().enumerate() {
        let colours = [("$ ", "#79c0ff"), ("Complete", "#56d364"), ("Updating", "#e3b341"), ("hello:", "#f0f6fc")];
        let colour = colours.iter().find(|(word, _)| line.contains(word)).map_or("#9da7b3", |(_, colour)| colour);
        let line = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(' ', "\u{a0}");
        writeln!(text, r#"<text x="16" y="{}" fill="{colour}">{line}</text>"#, 26 + 16 * row).unwrap();
    }
    let size = format!(
        r#"width="{}" height="{}""#,
        32 + lines.iter().map(String::len).max().unwrap().max(80) * 73 / 10,
        26 + 16 * lines.len()
    );
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"Menlo, 'DejaVu Sans Mono', monospace\" \
         font-size=\"12\">\n<rect {size} rx=\"8\" fill=\"#0d1117\"/>\n{text}</svg>\n"
    )
}
