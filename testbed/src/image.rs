//! Container images packed from local programs, with no daemon and no registry.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write as _,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use elf::{ElfBytes, abi::PT_INTERP, endian::AnyEndian};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::{During, Error, Result, find_tool, process, tools};

/// On every node: busybox, with its applets in `/bin`.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:dev";
/// On every node: the sandbox image.
pub const PAUSE_IMAGE: &str = "localhost/pause:dev";
pub const ETCD_IMAGE: &str = "localhost/etcd:dev";
pub const OPERATOR_IMAGE: &str = "localhost/static-pod-operator:dev";

/// The recipe for an image of one layer. The same inputs give the same archive, byte for byte.
#[derive(Clone, Debug)]
pub struct Image {
    tag: String,
    config: Value,
    /// By path in the image, without the leading slash.
    entries: BTreeMap<PathBuf, Entry>,
}

#[derive(Clone, Debug)]
enum Entry {
    File(PathBuf),
    Link(PathBuf),
    Scratch,
}

impl Image {
    pub fn new(tag: &str) -> Self {
        // Docker gives an image built from scratch this same PATH.
        let config = json!({ "Env": [format!("PATH={}", tools::SYSTEM_PATH)] });
        Self { tag: tag.to_owned(), config, entries: BTreeMap::new() }
    }

    /// What the `Dockerfile` builds, from a binary that is built already.
    pub fn operator(binary: &Path) -> Result<Self> {
        if loader(binary)?.is_some() {
            return Err(Error::NotStatic { binary: binary.to_owned() });
        }
        let path = "/static-pod-operator";
        Ok(Self::new(OPERATOR_IMAGE).file(path, binary).entrypoint(&[path]).user("65532:65532"))
    }

    /// `/bin/etcd` and `/bin/etcdctl`.
    pub fn etcd() -> Result<Self> {
        let image = Self::new(ETCD_IMAGE).program(&find_tool("etcd")?)?.program(&find_tool("etcdctl")?)?;
        Ok(image.entrypoint(&["/bin/etcd"]))
    }

    pub fn busybox() -> Result<Self> {
        let busybox = find_tool("busybox")?;
        let mut image = Self::new(BUSYBOX_IMAGE).program(&busybox)?;
        for applet in process::run(Command::new(&busybox).arg("--list"))?.lines() {
            image.entries.entry(Path::new("bin").join(applet)).or_insert_with(|| Entry::Link("busybox".into()));
        }
        image.entries.insert("tmp".into(), Entry::Scratch);
        image.config["Cmd"] = json!(["sh"]);
        Ok(image)
    }

    pub(crate) fn pause() -> Result<Self> {
        Ok(Self::new(PAUSE_IMAGE).program(&find_tool("catatonit")?)?.entrypoint(&["/bin/catatonit", "-P"]))
    }

    #[must_use]
    pub fn tag(mut self, tag: &str) -> Self {
        tag.clone_into(&mut self.tag);
        self
    }

    /// Adds a program to `/bin`, and its loader and libraries at their own paths.
    pub fn program(mut self, program: &Path) -> Result<Self> {
        if let Some(loader) = loader(program)? {
            // Some Go programs need a loader but no library. ldd calls them static, and may fail on them.
            let listing = process::run(tools::command("ldd")?.arg(program)).unwrap_or_default();
            let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
            for library in libraries.chain([loader.as_str()]).map(Path::new) {
                self = self.file(normalize(library), library);
            }
        }
        Ok(self.file(Path::new("bin").join(program.file_name().unwrap_or_default()), program))
    }

    /// Adds the file `source` as `path`, readable and executable by all.
    #[must_use]
    pub fn file(mut self, path: impl AsRef<Path>, source: &Path) -> Self {
        let path = path.as_ref();
        self.entries.insert(path.strip_prefix("/").unwrap_or(path).to_owned(), Entry::File(source.to_owned()));
        self
    }

    #[must_use]
    pub fn entrypoint(mut self, command: &[&str]) -> Self {
        self.config["Entrypoint"] = json!(command);
        self
    }

    #[must_use]
    pub fn user(mut self, user: &str) -> Self {
        self.config["User"] = json!(user);
        self
    }

    /// Writes the archive in the format of `docker save`, which ctr, Docker and Podman all load.
    pub fn write(&self, archive: &Path) -> Result<()> {
        let layer = self.layer()?;
        let layer_digest = sha256(&layer);
        let config = json!({
            "architecture": architecture(),
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",
            "config": self.config,
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{layer_digest}")] },
        })
        .to_string();
        let config_name = format!("{}.json", sha256(config.as_bytes()));
        let layer_name = format!("{layer_digest}.tar");
        let manifest = json!([{ "Config": config_name, "RepoTags": [self.tag], "Layers": [layer_name] }]).to_string();

        let write = || {
            let mut tar = Builder::new(File::create(archive)?);
            let members =
                [(&*layer_name, &*layer), (&config_name, config.as_bytes()), ("manifest.json", manifest.as_bytes())];
            for (name, content) in members {
                tar.append_data(&mut header(EntryType::Regular, 0o644, content.len()), name, content)?;
            }
            tar.finish()
        };
        write().during(format_args!("write {}", archive.display()))
    }

    fn layer(&self) -> Result<Vec<u8>> {
        let mut tar = Builder::new(Vec::new());
        let folders: BTreeSet<_> = self.entries.keys().flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in folders.into_iter().filter(|folder| !folder.as_os_str().is_empty()) {
            tar.append_data(&mut header(EntryType::Directory, 0o755, 0), folder, io::empty()).during(format_args!(
                "pack /{} into {}",
                folder.display(),
                self.tag
            ))?;
        }
        for (path, entry) in &self.entries {
            match entry {
                Entry::File(source) => {
                    let content = fs::read(source).during(format_args!("read {}", source.display()))?;
                    tar.append_data(&mut header(EntryType::Regular, 0o755, content.len()), path, &*content)
                }
                Entry::Link(target) => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target),
                Entry::Scratch => tar.append_data(&mut header(EntryType::Directory, 0o1777, 0), path, io::empty()),
            }
            .during(format_args!("pack /{} into {}", path.display(), self.tag))?;
        }
        tar.into_inner().during(format_args!("pack {}", self.tag))
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// The dynamic loader that a program needs, if any.
fn loader(program: &Path) -> Result<Option<String>> {
    let bytes = fs::read(program).during(format_args!("read {}", program.display()))?;
    let find = || {
        let elf = ElfBytes::<AnyEndian>::minimal_parse(&bytes)?;
        let segment = elf.segments().into_iter().flatten().find(|segment| segment.p_type == PT_INTERP);
        segment.map(|segment| elf.segment_data(&segment)).transpose()
    };
    let path = find().map_err(|cause| Error::NotAProgram { path: program.to_owned(), cause })?;
    Ok(path.map(|path| String::from_utf8_lossy(path).trim_end_matches('\0').to_owned()))
}

/// Resolves `..`, which a relative library path leaves in ldd's output and tar refuses.
fn normalize(path: &Path) -> PathBuf {
    path.iter().fold(PathBuf::new(), |mut resolved, part| {
        if part == ".." {
            resolved.pop();
        } else {
            resolved.push(part);
        }
        resolved
    })
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Images use Go's names for processors.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
