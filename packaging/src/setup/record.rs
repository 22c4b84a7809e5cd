//! What an install did to the node, kept so that it can be taken back.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::document::{self, Document};
use crate::config::revert::revert;
use crate::config::tree::{self, ConfigFile, Overlay};
use crate::files;

/// For root alone: containerd's config may hold registry passwords.
pub const FOLDER: &str = "/var/lib/cdi-shim/install";
pub const PATH: &str = "/var/lib/cdi-shim/install/record.json";
const FORMAT: u32 = 1;

/// One file's text before and after a change. `None` is no file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Edit {
    pub path: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    /// containerd's root config file.
    pub config: Option<PathBuf>,
    /// Edits that register the shim. Each install works them out anew.
    pub registration: Vec<Edit>,
    /// The edit that chose the guard's mode.
    pub settings: Option<Edit>,
    /// The shim, if an install created that file.
    pub shim: Option<PathBuf>,
    /// Folders that an install created.
    pub folders: Vec<PathBuf>,
}

impl Edit {
    /// The edit that gives `path` this text, starting from the disk as `overlay` shows it.
    pub fn to(path: &Path, after: Option<String>, overlay: &Overlay) -> Result<Self> {
        let before = tree::read(path, overlay)?;
        let path = path.to_owned();
        Ok(Self {
            path,
            before,
            after,
        })
    }

    pub fn changes(&self) -> bool {
        self.before != self.after
    }

    /// The file's present text without this edit. Only TOML can be picked apart; any other file
    /// that has changed since belongs to whoever changed it.
    pub fn reverted(&self) -> Result<Option<String>> {
        let now = files::read(&self.path)?;
        match &self.after {
            after if *after == now => Ok(self.before.clone()),
            Some(after) if after.parse::<toml::Table>().is_ok() => {
                revert(self.before.as_deref(), after, now.as_deref())
                    .with_context(|| format!("cannot take our keys out of {:?}", self.path))
            }
            _ => Ok(now),
        }
    }
}

impl Record {
    pub fn load() -> Result<Self> {
        Ok(load(Path::new(PATH))?.unwrap_or_default())
    }

    /// The edit that stores this record, or removes it if there is nothing to remember.
    pub fn edit(&self) -> Result<Edit> {
        let empty = self.registration.is_empty() && self.settings.is_none() && self.shim.is_none();
        let text = (!empty).then(|| encode(self)).transpose()?;
        Edit::to(Path::new(PATH), text, &Overlay::new())
    }

    /// The node's files as they would be now had the shim never been registered.
    pub fn unregistered(&self) -> Result<Overlay> {
        let mut overlay = Overlay::new();
        for edit in &self.registration {
            overlay.insert(edit.path.clone(), edit.reverted()?);
        }
        let root = (self.registration.iter()).find(|it| Some(&it.path) == self.config.as_ref());
        if let Some(root) = root {
            keep_needed_imports(root, &mut overlay)?;
        }
        Ok(overlay)
    }
}

/// Whoever finds our import there does not add their own, so it stays while it loads a file.
fn keep_needed_imports(root: &Edit, overlay: &mut Overlay) -> Result<()> {
    let parse = |text: Option<String>| ConfigFile::parse(&root.path, text.unwrap_or_default());
    let now = parse(files::read(&root.path)?)?;
    for import in now.imports() {
        let reverted = parse(tree::read(&root.path, overlay)?)?;
        let dropped = !reverted.imports().any(|it| it == import);
        if dropped && !tree::expand(&import, overlay)?.is_empty() {
            let mut file = Document::parse(&reverted.text)?;
            document::set(file.table(&[])?, "version", &now.version().into())?;
            document::append(file.table(&[])?, "imports", &import.to_string_lossy())?;
            overlay.insert(root.path.clone(), Some(file.to_string()));
        }
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Serialize) -> Result<String> {
    let version = FORMAT;
    Ok(serde_json::to_string_pretty(&Stored { version, content })?)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(text) = files::read(path)? else {
        return Ok(None);
    };
    let damaged = || format!("{path:?} is damaged: restore it, or remove it to start afresh");
    let Stored { version, content } = serde_json::from_str(&text).with_context(damaged)?;
    ensure!(
        version <= FORMAT,
        "{path:?} has format {version}, from a newer cdi-shim: use that one"
    );
    serde_json::from_value(content).with_context(damaged)
}

pub fn create_folder() -> Result<()> {
    let folder = Path::new(FOLDER);
    (folder.parent().map_or(Ok(()), std::fs::create_dir_all))
        .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(folder))
        .with_context(|| format!("cannot create {FOLDER:?}"))
}

/// Removes those of the folders that are empty, and then our own if it is.
pub fn remove_empty_folders(folders: &[PathBuf]) {
    let mut folders: Vec<_> = folders.iter().map(PathBuf::as_path).collect();
    folders.extend(Path::new(FOLDER).ancestors().take(2));
    folders.sort();
    for folder in folders.into_iter().rev() {
        let _ = std::fs::remove_dir(folder);
    }
}
