//! Which files carry the handlers, under each containerd's import rules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cdi::is_nvidia_wrapper;

use super::nodeadm;
use super::start::Start;
use crate::config::document::{self, Document};
use crate::config::effective::Effective;
use crate::config::register::Registration;
use crate::config::tree::{self, ConfigFile, Overlay, Tree};
use crate::config::{DEFAULT_HANDLER, HEADER, cri_plugin};
use crate::files;
use crate::node::Binary;

/// Sorts after `50-mokka.toml`, `99-nvidia.toml` and every other numbered file.
pub const DROP_IN: &str = "zz-cdi-shim.toml";

/// New texts, in an order of writing that leaves a loadable config after each step.
pub type Texts = Vec<(PathBuf, String)>;

/// The texts that register the shim.
pub fn place(registration: &Registration, binary: &Binary, start: &Start) -> Result<Texts> {
    let tree = &start.tree;
    let root = versioned(tree.root(), binary)?;
    if binary.merges_imports && root.version() >= 2 {
        let section = registration.section(&start.handlers, tree)?;
        let plugin = cri_plugin(root.version());
        if nodeadm::migrates(&root) {
            return Ok(vec![(
                root.path.clone(),
                section.merged_into(&root.text, plugin)?,
            )]);
        }
        let header = format!("{HEADER}\nversion = {}\n", root.version());
        return drop_in(&root, &section.merged_into(&header, plugin)?, &start.bare);
    }

    // The last file with a CRI table replaces the others' whole. The root gets the handlers as
    // well: it takes over when that file goes, and Mokka and nvidia-ctk make theirs from it.
    let last = tree.files()[1..].iter().rfind(|file| file.cri().is_some());
    let edit = |file: &ConfigFile| {
        if let Some(copy) = serving_copy(&file.path, registration.shim)? {
            return Ok((file.path.clone(), copy));
        }
        let alone = Tree::alone(file, root.version());
        let handlers = binary.evaluate(&alone)?.handlers()?;
        let plugin = file.cri().map_or(cri_plugin(root.version()), |cri| cri.0);
        let section = registration.section(&handlers, &alone)?;
        anyhow::Ok((file.path.clone(), section.merged_into(&file.text, plugin)?))
    };
    (last.into_iter().chain([&root]))
        .map(|file| edit(file).with_context(|| format!("cannot add handlers to {:?}", file.path)))
        .collect()
}

/// Mokka copies our handlers from the root to its own file and puts NVIDIA's wrapper under them.
/// The shim steps over the wrapper, so that is not worth a restart of containerd.
fn serving_copy(path: &Path, shim: &Path) -> Result<Option<String>> {
    let serves = |text: &String| {
        let handlers = Effective::new(text.parse().ok()?).handlers().ok()?;
        let runtime = handlers.by_name.get(DEFAULT_HANDLER)?.binary_name()?;
        Some(handlers.registered_shim() == Some(shim) && is_nvidia_wrapper(runtime))
    };
    Ok(files::read(path)?.filter(|text| serves(text) == Some(true)))
}

/// A root without any key has no version yet, and would count as version 1.
fn versioned(root: &ConfigFile, binary: &Binary) -> Result<ConfigFile> {
    if !root.values.is_empty() {
        return Ok(root.clone());
    }
    let version = if binary.merges_imports { 3 } else { 2 };
    ConfigFile::parse(&root.path, format!("version = {version}\n{}", root.text))
}

/// Puts the drop-in where no later file overrides it, and adds an import only if none will do.
fn drop_in(root: &ConfigFile, text: &str, overlay: &Overlay) -> Result<Texts> {
    let present: Vec<_> = root.imports().collect();
    let fresh = ["conf.d", "cdi-shim.d"].map(|folder| root.folder().join(folder).join("*.toml"));
    let mut overriding = None;
    for import in present.iter().rev().chain(&fresh) {
        let path = import.with_file_name(DROP_IN);
        if !tree::matches(import, &path) || path.to_string_lossy().contains('*') {
            continue;
        }
        let mut root_text = root.text.clone();
        if !present.contains(import) {
            // A new import must not wake files that containerd ignores today.
            if tree::expand(import, overlay)?.iter().any(|it| *it != path) {
                continue;
            }
            let mut file = Document::parse(&root.text)?;
            document::append(file.table(&[])?, "imports", &import.to_string_lossy())?;
            root_text = file.to_string();
        }
        let texts = vec![
            (path.clone(), text.to_owned()),
            (root.path.clone(), root_text),
        ];
        let tree = Tree::load(&root.path, &with_texts(overlay, &texts))?;
        let mut later = tree.files().iter().skip_while(|it| it.path != path).skip(1);
        match later.find(|file| file.competes()) {
            Some(file) => overriding = Some(file.path.clone()),
            None => return Ok(texts),
        }
    }
    anyhow::bail!(
        "{:?} would override any drop-in of ours: move its handler settings to {:?}",
        overriding.unwrap_or_default(),
        root.path
    )
}

pub fn with_texts(overlay: &Overlay, texts: &Texts) -> Overlay {
    let texts = texts.iter().cloned().map(|(path, text)| (path, Some(text)));
    overlay.clone().into_iter().chain(texts).collect()
}
