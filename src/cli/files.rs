//! Files named on the command line.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::{Path, PathBuf};

use super::Outcome;
use super::bundle::Bundle;
use crate::manifest::yaml::{MAX_BYTES, YamlDocument};
use crate::text;

pub(super) fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// Stops just past the limit, so that an endless file is refused as quickly as a large one.
pub(super) fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let mut take = |reader: &mut dyn Read| reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    let read =
        if path == Path::new("-") { take(&mut stdin()) } else { File::open(path).and_then(|mut file| take(&mut file)) };
    read.map_err(|error| format!("cannot read {}: {error}", name(path)))?;
    Ok(bytes)
}

/// Every document of the files. As for kubectl, a directory stands for the YAML and JSON files directly in it.
pub(super) fn bundle(paths: &[PathBuf]) -> Outcome<Bundle> {
    let mut documents = Vec::new();
    for path in paths {
        let mut files = vec![path.clone()];
        if path.is_dir() {
            let listed = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            files = listed.map_err(|error| format!("cannot list {}: {error}", path.display()))?;
            files.retain(|file| {
                file.is_file()
                    && file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known))
            });
            files.sort();
        }
        for file in files {
            documents.extend(YamlDocument::read_all(&name(&file), &read(&file)?)?);
        }
    }
    Ok(Bundle::new(text::list(paths.iter().map(|path| name(path)), ", ", 3), documents))
}
