//! Live volumes on a real file system, looked at after every operation.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};
use static_pod_operator::kinds::static_pod_set::objects::site;
use static_pod_operator::node::linux::{Linux, LinuxDisk};
use static_pod_operator::node::{Access, Disk, Layout, Lock, Node, tasks};
use static_pod_operator::protocol::{Outcome, SyncOrder};
use static_pod_operator::revision::{Input, assemble_live};

use crate::{node, set, template};

/// Notes each distinct thing that a container could have read.
struct Observed {
    volume: PathBuf,
    seen: RefCell<Vec<[String; 3]>>,
}

impl Observed {
    fn after<T>(&self, result: T) -> T {
        let mut seen = self.seen.borrow_mut();
        seen.push(["cert", "key", "extra"].map(|name| fs::read_to_string(self.volume.join(name)).unwrap_or_default()));
        seen.dedup();
        result
    }
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> io::Result<$result> {
            self.after(LinuxDisk.$name($($argument),*))
        })*
    };
}

impl Disk for Observed {
    forward! {
        read(path: &Path) -> Option<Vec<u8>>;
        mode(path: &Path) -> u32;
        is_owned(path: &Path) -> bool;
        overwrite(path: &Path, bytes: &[u8]) -> ();
        remove_if_empty(path: &Path) -> ();
        list(path: &Path) -> Vec<String>;
        write(path: &Path, bytes: &[u8], access: Access) -> ();
        append(path: &Path, bytes: &[u8]) -> ();
        create_dir(path: &Path, mode: u32) -> ();
        rename(from: &Path, to: &Path) -> ();
        link(target: &Path, path: &Path) -> ();
        remove(path: &Path) -> ();
        sync(path: &Path) -> ();
        free_bytes(path: &Path) -> u64;
        lock(path: &Path) -> Lock;
    }
}

#[test]
fn files_change_together_and_never_go_back() {
    let root = tempfile::tempdir().unwrap();
    let mut spec = json!({"template": template(&json!({})), "liveVolumes": ["tls"]});
    spec["template"]["spec"]["volumes"] = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
    let set = set(&spec);
    let (site, layout) = (
        site(&set, &node(1), &[]),
        Layout { manifests: root.path().into(), resources: root.path().into(), ..Layout::in_pod("web") },
    );
    let disk = Observed { volume: layout.live().join("tls"), seen: RefCell::default() };
    let node = Node { site: &site, layout, disk: &disk, host: &Linux::new(&site, root.path()).unwrap() };
    let sync = |serial: i64, data: Value| {
        let data =
            data.as_object().unwrap().iter().map(|(key, text)| (key.clone(), text.as_str().unwrap().into())).collect();
        let input = Input { data, ..Input::default() };
        let content = assemble_live(&set, &|_| Some(&input)).unwrap();
        tasks::sync(&node, &SyncOrder { serial, hash: content.document.hash() }, &content).unwrap().outcome
    };

    sync(1, json!({"cert": "1", "key": "1", "extra": "1"}));
    sync(3, json!({"cert": "3", "key": "3"}));
    assert_ne!(sync(2, json!({"cert": "2", "key": "2"})), Outcome::Concluded);
    assert_eq!(disk.seen.take(), [["", "", ""], ["1", "1", "1"], ["3", "3", ""]]);

    // One file is edited through its link, and the other replaced, link and all.
    fs::write(disk.volume.join("cert"), "edited").unwrap();
    fs::remove_file(disk.volume.join("key")).unwrap();
    fs::write(disk.volume.join("key"), "replaced").unwrap();
    sync(3, json!({"cert": "3", "key": "3"}));
    assert_eq!(disk.seen.take().pop().unwrap(), ["3", "3", ""]);
    assert_eq!(LinuxDisk.list(&disk.volume).unwrap().len(), 4);
}
