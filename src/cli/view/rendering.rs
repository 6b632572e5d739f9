//! One node's manifest and files. A file from a Secret is named, and never shown.

use serde::Serialize;
use serde_json::Value;

use super::table::one_line;
use crate::api::Paths;
use crate::manifest::yaml;
use crate::revision::{Content, Rendered};
use crate::text;

#[derive(Serialize)]
pub struct Rendering {
    /// Where the manifest goes on the node.
    pub path: String,
    pub manifest: Value,
    pub files: Vec<RenderedFile>,
}

#[derive(Serialize)]
pub struct RenderedFile {
    pub path: String,
    pub mode: String,
    pub secret: bool,
    /// `None` if it is from a Secret, or not text.
    pub content: Option<String>,
}

impl Rendering {
    pub fn new(rendered: &Rendered, live: &Content, paths: &Paths) -> Self {
        let name = &rendered.content.document.name;
        let home = format!("{}/{name}", paths.resource_dir.trim_end_matches('/'));
        let own = rendered.content.document.eject_to.clone().unwrap_or(format!("{home}/{}/volumes", rendered.hash));
        let places = [(own, &rendered.content), (format!("{home}/live"), live)];
        let files = places.iter().flat_map(|(directory, content)| {
            content.files().map(move |(file, bytes)| RenderedFile {
                path: format!("{directory}/{}/{}", file.volume, file.path),
                mode: format!("{:04o}", file.mode),
                secret: file.secret,
                content: str::from_utf8(bytes).ok().filter(|_| !file.secret).map(String::from),
            })
        });
        let path = format!("{}/{name}.yaml", paths.manifest_dir.trim_end_matches('/'));
        Self { path, manifest: rendered.pod.clone(), files: files.collect() }
    }

    /// The files are comments, so that the whole is still a manifest.
    pub fn text(&self) -> Result<String, serde_saphyr::SerializeError> {
        let comment = |line: &str| format!("# {}", one_line(line)).trim_end().to_owned() + "\n";
        let mut shown = comment(&self.path) + &text::escape_controls(&yaml::write(&self.manifest)?);
        for file in &self.files {
            let remark = match (file.secret, &file.content) {
                (true, _) => ", from a Secret, so not shown",
                (_, None) => ", binary",
                _ => "",
            };
            shown.push('\n');
            shown += &comment(&format!("{} (mode {}{remark})", file.path, file.mode));
            shown.extend(
                file.content.iter().flat_map(|content| content.lines()).map(|line| comment(&format!("  {line}"))),
            );
        }
        Ok(shown)
    }
}
