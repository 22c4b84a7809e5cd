//! Reads the command line of an NVIDIA hook.

use std::path::{Path, PathBuf};

use hooks::input::{Compat, Step};
use serde_json::Value;

use crate::Error;
use crate::oci::{items, text};

pub const HOOK_PROGRAM: &str = "nvidia-cdi-hook";
/// When it is started under the name above, the shim carries out that program's hooks.
pub(super) const SHIM_PROGRAM: &str = "containerd-shim-cdi-v2";

/// Options without a value. They affect only the toolkit's logging.
const SWITCHES: [&str; 3] = ["debug", "d", "quiet"];
const DEFAULT_COMPAT_DIRECTORY: &str = "/usr/local/cuda/compat";

pub enum Action {
    Step(Step),
    FreezeDeviceNodes,
}

pub struct Command<'a> {
    pub name: &'a str,
    program: &'a str,
    words: Vec<&'a str>,
}

/// Options by name, in the order given.
struct Options<'a>(Vec<(&'a str, &'a str)>);

pub fn is_nvidia(hook: &Value) -> bool {
    match program_name(hook) {
        SHIM_PROGRAM => hook["args"][0] == HOOK_PROGRAM,
        program => matches!(program, HOOK_PROGRAM | "nvidia-ctk"),
    }
}

/// The toolkit's `prestart` hook, which Docker adds for `--gpus`.
pub fn is_legacy(hook: &Value) -> bool {
    matches!(
        program_name(hook),
        "nvidia-container-runtime-hook" | "nvidia-container-toolkit"
    )
}

fn program_name(hook: &Value) -> &str {
    text(&hook["path"]).rsplit('/').next().unwrap_or_default()
}

impl<'a> Command<'a> {
    /// Recognises `nvidia-cdi-hook NAME` and `nvidia-ctk hook NAME`.
    pub fn of(hook: &'a Value) -> Option<Self> {
        if !is_nvidia(hook) {
            return None;
        }
        let is_switch = |word| option(word).is_some_and(|(name, _)| SWITCHES.contains(&name));
        let words = items(&hook["args"]).iter().skip(1).map(text);
        let mut words = words.filter(|word| !is_switch(word)).peekable();
        words.next_if_eq(&"hook");
        let name = words.next().unwrap_or_default();
        Some(Self {
            name,
            program: text(&hook["path"]),
            words: words.collect(),
        })
    }

    /// What the hook asks for, or nothing if it is not one that we know.
    pub fn action(&self) -> Result<Option<Action>, Error> {
        let step = match self.name {
            "create-symlinks" => {
                // Toolkits before 1.17 could add --host-root, which mattered only with CSV files.
                let options = self.options(&["link", "host-root"])?;
                let links = options.all("link").map(|link| self.link(link));
                Step::CreateSymlinks(links.collect::<Result<_, _>>()?)
            }
            "update-ldcache" => {
                let options = self.options(&["folder", "ldconfig-path"])?;
                let folders = options.all("folder").filter(|folder| !folder.is_empty());
                Step::UpdateLdcache(
                    folders
                        .map(|folder| self.folder(folder))
                        .collect::<Result<_, _>>()?,
                )
            }
            "enable-cuda-compat" => {
                let names = [
                    "host-driver-version",
                    "host-cuda-version",
                    "cuda-compat-container-root",
                ];
                let options = self.options(&names)?;
                let [driver, cuda, directory] = names.map(|name| options.last(name));
                Step::EnableCudaCompat(Compat {
                    host_driver: driver.unwrap_or_default().to_owned(),
                    host_cuda: cuda.unwrap_or_default().to_owned(),
                    directory: self.folder(directory.unwrap_or(DEFAULT_COMPAT_DIRECTORY))?,
                })
            }
            "chmod" => self.chmod(&self.options(&["mode", "path"])?)?,
            "update-application-profile" => {
                self.options(&[])?;
                Step::UpdateApplicationProfile(None)
            }
            "disable-device-node-modification" => {
                self.options(&[])?;
                return Ok(Some(Action::FreezeDeviceNodes));
            }
            _ => return Ok(None),
        };
        Ok(Some(Action::Step(step)))
    }

    fn options(&self, known: &[&str]) -> Result<Options<'a>, Error> {
        let mut options = Vec::new();
        let mut words = self.words.iter().copied();
        while let Some(word) = words.next() {
            // The toolkit ignores words that are not options.
            let Some((name, attached)) = option(word) else {
                continue;
            };
            if !known.contains(&name) && name != "container-spec" {
                return Err(Error::UnknownHookOption {
                    hook: self.name.to_owned(),
                    option: word.to_owned(),
                    program: self.program.to_owned(),
                });
            }
            let value = attached.or_else(|| words.next());
            options.push((
                name,
                value.ok_or_else(|| self.refuse(format!("{word:?} needs a value")))?,
            ));
        }
        Ok(Options(options))
    }

    fn link(&self, link: &str) -> Result<(PathBuf, PathBuf), Error> {
        match link.split_once("::") {
            Some((target, path))
                if !target.is_empty() && !path.is_empty() && !path.contains("::") =>
            {
                Ok((target.into(), Path::new("/").join(path)))
            }
            _ => Err(self.refuse(format!("the link {link:?} is not of the form TARGET::LINK"))),
        }
    }

    fn folder(&self, folder: &str) -> Result<PathBuf, Error> {
        if folder.contains(char::is_control) {
            return Err(self.refuse(format!(
                "the folder {folder:?} cannot be written to ld.so.conf"
            )));
        }
        Ok(Path::new("/").join(folder).components().collect())
    }

    fn chmod(&self, options: &Options) -> Result<Step, Error> {
        let mode = options.last("mode").unwrap_or_default();
        let bits = u32::from_str_radix(mode.trim(), 8)
            .map_err(|_| self.refuse(format!("the mode {mode:?} is not an octal number")))?;
        if options.all("path").any(str::is_empty) {
            return Err(self.refuse("a path is blank".to_owned()));
        }
        let paths = options
            .all("path")
            .map(|path| Path::new("/").join(path))
            .collect();
        Ok(Step::Chmod {
            mode: bits & 0o777,
            paths,
        })
    }

    fn refuse(&self, problem: String) -> Error {
        Error::HookArguments {
            hook: self.name.to_owned(),
            problem,
        }
    }
}

impl<'a> Options<'a> {
    fn values(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |option| option.0 == name)
            .map(|option| option.1)
    }

    fn last(&self, name: &str) -> Option<&'a str> {
        self.values(name).last()
    }

    /// The values of an option that repeats. Each may itself be a list.
    fn all(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.values(name)
            .flat_map(|value| value.split(','))
            .map(str::trim)
    }
}

/// Splits `--name`, `-name` and `--name=value`.
fn option(word: &str) -> Option<(&str, Option<&str>)> {
    let option = word.strip_prefix("--").or_else(|| word.strip_prefix('-'))?;
    Some(
        option
            .split_once('=')
            .map_or((option, None), |(name, value)| (name, Some(value))),
    )
}
