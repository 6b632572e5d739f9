//! The node's private files that a pod can read, and so can log.

use std::collections::HashSet;
use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::disk::resolve;

/// A fallback waits for the walk. The API server's mounts, with their CA bundles, have about a thousand entries.
const MOST_ENTRIES: usize = 10_000;
const MOST_TIME: Duration = Duration::from_secs(3);
const MOST_KEPT: usize = 16 << 20;
/// No key or key store is larger.
const LARGEST_KEY: u64 = 1 << 20;
/// Enough to tell text from binary.
const HEAD: u64 = 4096;
const KERNELS_OWN: [&str; 3] = ["proc", "sys", "dev"];
const OTHERS_READ: u32 = 0o004;
const OTHERS_ENTER: u32 = 0o001;

/// The content of each file at or below the node's `paths` that others cannot read, or that plainly holds a key.
/// `None` if there may be more than could be seen.
pub(super) fn private_files(root: &Path, paths: &[String]) -> Option<Vec<Vec<u8>>> {
    let mut walk = Walk { root, pending: Vec::new(), entries: 0, files: Vec::new(), kept: 0 };
    for path in paths {
        walk.follow(path).ok()?;
    }
    let (began, mut seen) = (Instant::now(), HashSet::new());
    while let Some(path) = walk.pending.pop() {
        if began.elapsed() > MOST_TIME {
            return None;
        }
        // A file that has gone meanwhile is no gap: databases and editors make and drop them all the time.
        if seen.insert(path.clone()) && walk.visit(&path).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            return None;
        }
    }
    Some(walk.files)
}

struct Walk<'a> {
    root: &'a Path,
    pending: Vec<PathBuf>,
    entries: usize,
    files: Vec<Vec<u8>>,
    kept: usize,
}

impl Walk<'_> {
    fn follow(&mut self, path: &str) -> io::Result<()> {
        match resolve(self.root, path) {
            Some(found) => self.pending.push(found),
            // What is missing, or behind a loop of links, the pod cannot read either. What is closed to us, it may.
            None => match fs::symlink_metadata(self.root.join(path.trim_start_matches('/'))) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                _ => {}
            },
        }
        Ok(())
    }

    fn visit(&mut self, path: &Path) -> io::Result<()> {
        let on_node = path.strip_prefix(self.root).map_err(io::Error::other)?;
        if KERNELS_OWN.iter().any(|directory| on_node.starts_with(directory)) {
            return Ok(());
        }
        let metadata = fs::symlink_metadata(path)?;
        if metadata.is_symlink() {
            self.follow(on_node.to_str().ok_or(ErrorKind::InvalidFilename)?)?;
        } else if metadata.is_dir() {
            for entry in fs::read_dir(path)? {
                self.entries += 1;
                if self.entries > MOST_ENTRIES {
                    return Err(ErrorKind::QuotaExceeded.into());
                }
                self.pending.push(entry?.path());
            }
        } else if metadata.is_file() && !is_log(path) {
            self.read(path, &metadata)?;
        }
        Ok(())
    }

    fn read(&mut self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        let mut is_private = metadata.permissions().mode() & OTHERS_READ == 0;
        for directory in
            path.ancestors().skip(1).take_while(|above| above.starts_with(self.root) && *above != self.root)
        {
            is_private = is_private || fs::metadata(directory)?.permissions().mode() & OTHERS_ENTER == 0;
        }
        if !is_private && metadata.len() > LARGEST_KEY {
            return Ok(());
        }
        // Had it become a pipe since it was looked at, opening it would wait for ever.
        let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
        let (file, mut bytes) = (OpenOptions::new().read(true).custom_flags(flags).open(path)?, Vec::new());
        (&file).take(HEAD).read_to_end(&mut bytes)?;
        if is_database(path, &bytes, metadata.len()) {
            return Ok(());
        }
        file.take(MOST_KEPT as u64).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        if holds_key(&text) || (is_private && !is_only_certificates(&text)) {
            self.kept += bytes.len();
            if self.kept > MOST_KEPT {
                return Err(ErrorKind::QuotaExceeded.into());
            }
            self.files.push(bytes);
        }
        Ok(())
    }
}

/// Also once rotated, as `audit.log.1` or `audit.log.gz`.
fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let rest = name.rsplit_once(".log").map(|(_, rest)| rest.trim_end_matches(".gz"));
    rest.is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte)))
}

/// These have every word of their program's errors in them. Small binary files may be keys, and are not among them.
fn is_database(path: &Path, head: &[u8], size: u64) -> bool {
    const BOLT: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();
    let is_binary = head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    let is_etcds = path.extension().is_some_and(|extension| extension == "wal" || extension == "snap");
    head.get(16..20) == Some(&BOLT)
        || head.starts_with(b"SQLite format 3\0")
        || (is_binary && is_etcds)
        || (head.contains(&0) && size > LARGEST_KEY)
}

fn holds_key(text: &str) -> bool {
    let has = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
    has(&["PRIVATE KEY", "EncryptionConfiguration", "client-key-data"])
        || (has(&["users:", "\"users\""]) && has(&["token:", "token\"", "password:", "password\"", "secret:"]))
}

fn is_only_certificates(text: &str) -> bool {
    let mut is_inside = false;
    let is_public = |line: &str| {
        match line {
            "-----BEGIN CERTIFICATE-----" | "-----BEGIN PUBLIC KEY-----" => is_inside = true,
            "-----END CERTIFICATE-----" | "-----END PUBLIC KEY-----" => is_inside = false,
            _ => return is_inside || line.is_empty(),
        }
        true
    };
    text.lines().map(str::trim).all(is_public) && !is_inside
}

#[cfg(test)]
mod tests {
    use std::fs::{File, Permissions};
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use super::*;

    const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";

    fn write(root: &Path, path: &str, mode: u32, content: &[u8]) {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        for directory in path.ancestors().skip(1).take_while(|above| *above != root) {
            let mode = if directory.ends_with("closed") { 0o700 } else { 0o755 };
            fs::set_permissions(directory, Permissions::from_mode(mode)).unwrap();
        }
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn private_files_and_keys_are_found_and_nothing_else() {
        let with_password = format!("{CERTIFICATE}hunter");
        let bolt = [&[0; 16][..], &[0xED, 0xDA, 0x0C, 0xED]].concat();
        let preallocated = vec![0; 2 << 20];
        let cases: [(&str, u32, &[u8], bool); 18] = [
            ("etc/token", 0o600, b"owner", true),
            ("etc/group", 0o640, b"group", true),
            ("etc/closed/below/a", 0o644, b"directory", true),
            ("etc/raw.key", 0o600, b"\0\x01\xff", true),
            ("etc/a.login", 0o600, b"login", true),
            ("etc/both.pem", 0o600, with_password.as_bytes(), true),
            ("etc/open.key", 0o644, b"-----BEGIN EC PRIVATE KEY-----", true),
            ("etc/enc.yaml", 0o644, b"kind: EncryptionConfiguration", true),
            ("etc/admin.conf", 0o644, b"users:\n- user:\n    token: a", true),
            ("etc/hosts", 0o644, b"open", false),
            ("etc/ca.crt", 0o600, CERTIFICATE.as_bytes(), false),
            ("etc/audit.log", 0o600, b"log", false),
            ("etc/audit.log.1", 0o600, b"old log", false),
            ("etc/closed/db", 0o600, &bolt, false),
            ("etc/closed/1.snap", 0o600, b"\x08\x01member", false),
            ("etc/closed/0.tmp", 0o600, &preallocated, false),
            ("proc/1/environ", 0o400, b"kernel", false),
            ("other/token", 0o600, b"not mounted", false),
        ];
        let root = tempfile::tempdir().unwrap();
        for (path, mode, content, _) in cases {
            write(root.path(), path, mode, content);
        }
        let _socket = UnixListener::bind(root.path().join("etc/socket")).unwrap();
        let found = private_files(root.path(), &["/etc", "/etc/token", "/proc", "/missing"].map(String::from)).unwrap();
        for (path, _, content, is_found) in cases {
            assert_eq!(found.iter().filter(|file| *file == content).count(), usize::from(is_found), "{path}");
        }
    }

    #[test]
    fn links_are_followed_on_the_node_and_loops_end() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        write(root, "closed/token", 0o644, b"linked");
        write(root, "dev/a", 0o600, b"device");
        write(root, "etc/open", 0o644, b"open");
        for (name, target) in [("a", "/closed/token"), ("up", "/etc"), ("loop", "loop"), ("b", "/no"), ("c", "/dev")] {
            symlink(target, root.join("etc").join(name)).unwrap();
        }
        assert_eq!(private_files(root, &["/etc/up".into()]), Some(vec![b"linked".to_vec()]));
    }

    #[test]
    fn too_much_to_see_is_no_answer() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        write(root, "large/a", 0o600, &vec![b'a'; MOST_KEPT + 1]);
        assert_eq!(private_files(root, &["/large".into()]), None);
        fs::create_dir(root.join("many")).unwrap();
        for name in 0..=MOST_ENTRIES {
            File::create(root.join(format!("many/{name}"))).unwrap();
        }
        assert_eq!(private_files(root, &["/many".into()]), None);
    }
}
