//! The spec files on the node, and the devices that they define between them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use indexmap::IndexSet;

use super::name::{self, DeviceName, NONE};
use super::writer::Activity;
use super::{Device, Spec};
use crate::error::{listed, quoted};
use crate::{Error, files};

#[derive(Debug)]
pub struct SpecFile {
    pub path: PathBuf,
    /// Its folder's place in `spec-dirs`. The highest wins.
    pub priority: usize,
    /// The spec, or why the file cannot be used.
    pub spec: Result<Spec, String>,
    pub(crate) modified: Option<SystemTime>,
    pub(crate) activity: Activity,
}

/// Where a device is defined.
#[derive(Debug, Clone, Copy)]
pub struct Definition<'a> {
    pub file: &'a SpecFile,
    pub spec: &'a Spec,
    pub device: &'a Device,
}

#[derive(Debug, Default)]
pub struct Specs {
    files: Vec<SpecFile>,
    /// The file and device numbers for each name's key, lowest priority first.
    index: HashMap<String, Vec<(usize, usize)>>,
}

impl Specs {
    /// Reads every spec file. A broken one is kept with its error, and hides no other.
    pub fn load(folders: &[PathBuf]) -> Self {
        Self::scan(folders, |_| true)
    }

    /// Parses only the files that may be of one of these kinds.
    pub(crate) fn load_kinds(folders: &[PathBuf], kinds: &[&str]) -> Self {
        // Searching a file for very many kinds would cost more than parsing it.
        let parse_all = kinds.len() > 16;
        Self::scan(folders, |text| {
            parse_all || kinds.iter().any(|kind| may_declare(text, kind))
        })
    }

    fn scan(folders: &[PathBuf], wanted: impl Fn(&str) -> bool) -> Self {
        let mut specs = Self::default();
        let mut buffer = Vec::new();
        for (priority, folder) in folders.iter().enumerate() {
            let paths = spec_paths(folder).unwrap_or_else(|error| {
                specs.add(SpecFile::unreadable(folder.clone(), priority, &error));
                Vec::new()
            });
            for path in paths {
                let metadata = match files::read_into(&path, &mut buffer) {
                    Ok(metadata) => metadata,
                    Err(error) if error.kind() == io::ErrorKind::IsADirectory => continue,
                    Err(error) => {
                        specs.add(SpecFile::unreadable(path, priority, &error));
                        continue;
                    }
                };
                let text = files::text(&buffer);
                let modified = metadata.modified().ok();
                let activity = Activity::of(&metadata, buffer.len());
                // A file that has just changed may not have got as far as its kind.
                if activity == Activity::JustChanged || wanted(&text) {
                    let activity = activity.confirmed(&path, &metadata);
                    specs.add(SpecFile {
                        path,
                        priority,
                        spec: Spec::parse(&text),
                        modified,
                        activity,
                    });
                }
            }
        }
        specs
    }

    fn add(&mut self, file: SpecFile) {
        if let Ok(spec) = &file.spec {
            self.index.reserve(spec.devices.len());
            for (number, device) in spec.devices.iter().enumerate() {
                let places = self.index.entry(name::key(&spec.kind, &device.name));
                places.or_default().push((self.files.len(), number));
            }
        }
        self.files.push(file);
    }

    /// These specs with some files changed or added in memory. `None` leaves a file out.
    pub(crate) fn with(self, amendments: &[(PathBuf, Option<Spec>)]) -> Self {
        if amendments.is_empty() {
            return self;
        }
        let mut files = self.files;
        for (path, spec) in amendments {
            let place = files.iter().position(|file| file.path == *path);
            let priority = place.map_or(usize::MAX, |it| files.remove(it).priority);
            files.extend(spec.clone().map(|spec| SpecFile {
                path: path.clone(),
                priority,
                spec: Ok(spec),
                modified: None,
                activity: Activity::Settled,
            }));
        }
        files.sort_by_key(|file| file.priority);
        let mut specs = Self::default();
        files.into_iter().for_each(|file| specs.add(file));
        specs
    }

    /// Every file, lowest priority first.
    pub fn files(&self) -> &[SpecFile] {
        &self.files
    }

    /// The valid specs of a kind, lowest priority first.
    pub fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = (&'a SpecFile, &'a Spec)> {
        let valid = self.files.iter().filter_map(SpecFile::valid);
        valid.filter(move |(_, spec)| spec.kind == kind)
    }

    /// The name of every device of a kind.
    pub fn names(&self, kind: &str) -> Vec<DeviceName> {
        let devices = self.of_kind(kind).flat_map(|(_, spec)| &spec.devices);
        let names: IndexSet<_> = devices.map(|device| &*device.name).collect();
        let real = names.into_iter().filter(|name| *name != NONE);
        real.map(|name| DeviceName::new(kind, name)).collect()
    }

    /// The definition with the highest priority. It is an error if two files there disagree.
    pub fn find(&self, name: &DeviceName) -> Result<Option<Definition<'_>>, Error> {
        let places = self.index.get(&name.key()).into_iter().flatten().rev();
        let mut definitions = places.filter_map(|&(file, device)| {
            let (file, spec) = self.files[file].valid()?;
            let device = &spec.devices[device];
            Some(Definition { file, spec, device })
        });
        let Some(mut best) = definitions.next() else {
            return Ok(None);
        };
        let priority = best.file.priority;
        for rival in definitions.take_while(|rival| rival.file.priority == priority) {
            if rival.file.path == best.file.path {
                // Two names that differ only in letter case.
                if rival.device.name == name.name {
                    best = rival;
                }
            } else if rival.device.container_edits != best.device.container_edits
                || rival.spec.container_edits != best.spec.container_edits
            {
                return Err(Error::Unresolved(format!(
                    "CDI device {} is defined differently by {} and {}; remove one of them",
                    quoted(&name.to_string()),
                    rival.file.path.display(),
                    best.file.path.display()
                )));
            }
        }
        Ok(Some(best))
    }

    /// Whether a file that is, or may become, a spec of one of these kinds is still being written.
    pub(crate) fn settling(&self, kinds: &[&str]) -> bool {
        self.files.iter().any(|file| {
            let other_kind = |(_, spec): (_, &Spec)| !kinds.contains(&&*spec.kind);
            file.activity >= Activity::JustChanged && !file.valid().is_some_and(other_kind)
        })
    }

    /// The activity of the file that was read from this path.
    pub(crate) fn activity(&self, path: &Path) -> Activity {
        let file = self.files.iter().find(|file| file.path == path);
        file.map_or(Activity::Settled, |file| file.activity)
    }

    /// Says what each broken file is, and why.
    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        self.files.iter().filter_map(|file| {
            let cause = file.spec.as_ref().err()?;
            Some(format!("{} is unusable: {cause}", file.path.display()))
        })
    }

    /// The error for names that no spec defines. It tells what the node has instead.
    pub(crate) fn unknown(&self, folders: &[PathBuf], names: &[DeviceName]) -> Error {
        let mut valid: Vec<_> = self.files.iter().filter_map(SpecFile::valid).collect();
        valid.sort_by_cached_key(|(_, spec)| names.iter().all(|name| name.kind != spec.kind));
        let offers = valid.iter().map(|(file, spec)| {
            let devices = listed(spec.devices.iter().map(|device| &device.name), 20);
            format!("{} offers {} ({devices})", file.path.display(), spec.kind)
        });
        let requested = listed(names.iter().map(|name| quoted(&name.to_string())), 8);
        let mut parts = vec![format!("unknown CDI device {requested}")];
        parts.extend([listed(self.problems(), 4), listed(offers, 4)]);
        parts.retain(|part| !part.is_empty());
        if let Some(name) = names.iter().find(|it| !self.has_kind(&it.kind)) {
            let folders = listed(folders.iter().map(|it| it.display()), 8);
            parts.push(format!(
                "there is no usable spec of kind {} in [{folders}]; write one ({})",
                quoted(&name.kind),
                how_to_write(&name.kind)
            ));
        }
        Error::Unresolved(parts.join("; "))
    }

    pub(crate) fn has_kind(&self, kind: &str) -> bool {
        self.of_kind(kind).next().is_some()
    }
}

impl SpecFile {
    fn unreadable(path: PathBuf, priority: usize, error: &io::Error) -> Self {
        Self {
            path,
            priority,
            spec: Err(error.to_string()),
            modified: None,
            activity: Activity::Settled,
        }
    }

    fn valid(&self) -> Option<(&Self, &Spec)> {
        Some((self, self.spec.as_ref().ok()?))
    }
}

pub(crate) fn how_to_write(kind: &str) -> &'static str {
    if kind == name::NVIDIA_GPU_KIND {
        "with `cdi-shim generate`, or by restarting Mokka's pod"
    } else {
        "with the tool or plugin that provides the device"
    }
}

fn spec_paths(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listing = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    let mut names = Vec::new();
    for entry in listing {
        let name = entry?.file_name();
        let bytes = name.as_encoded_bytes();
        if bytes.ends_with(b".yaml") || bytes.ends_with(b".json") {
            names.push(name);
        }
    }
    names.sort_unstable();
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

/// False only if `text` cannot be a spec of this kind. An escape could spell any kind.
fn may_declare(text: &str, kind: &str) -> bool {
    let bytes = text.as_bytes();
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let stands_alone = |at: usize| {
        !bytes[..at].last().is_some_and(is_name) && !bytes.get(at + kind.len()).is_some_and(is_name)
    };
    memchr::memmem::find_iter(bytes, kind).any(stands_alone)
        || memchr::memchr(b'\\', bytes).is_some()
}
