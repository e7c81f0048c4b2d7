//! `warploom cache`.

use std::fs;
use std::io::ErrorKind;

use serde_json::{Map, json};
use warploom::Error;
use warploom::binding::{self, Shelf};

use crate::report::Report;
use crate::syntax::CacheAction;

pub fn cache(action: Option<&CacheAction>) -> Result<Report, Error> {
    let folder = binding::cache_folder().map(|folder| folder.display().to_string());
    let mut text = format!("{}\n", folder.as_deref().unwrap_or("there is no cache: set WARPLOOM_CACHE_DIR"));
    let mut removed = 0;
    if let Some(CacheAction::Clear { all }) = action {
        let shelves = binding::shelves().into_iter().filter(|shelf| *all || shelf.kind == "kernels");
        for (_, _, path) in shelves.flat_map(|shelf| shelf.files) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(Error::Invalid(format!("cannot remove {}: {error}", path.display())));
                }
                _ => removed += 1,
            }
        }
        text += &format!("removed {removed} entries\n");
    }
    let mut kinds = Map::new();
    for Shelf { kind, files } in binding::shelves() {
        let bytes: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        text += &format!("{kind}: {} entries, {:.1} MB\n", files.len(), bytes as f64 / 1e6);
        kinds.insert(kind.into(), json!({"entries": files.len(), "bytes": bytes}));
    }
    if kinds.is_empty() {
        text += "it is empty\n";
    }
    Ok(Report::new(text, json!({"folder": folder, "kinds": kinds, "removed": removed})))
}
