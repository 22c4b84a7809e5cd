//! The formats of cgroup files.

use std::fs;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn parent(&self) -> Self {
        Self(self.0.parent().unwrap_or(&self.0).into())
    }

    /// Empty if the file is missing.
    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> u64 {
        number(self.text(name).trim())
    }

    /// The sizes, such as `2MB`, that have a file `hugetlb.<size>.<suffix>`.
    pub fn huge_page_sizes(&self, suffix: &str) -> Vec<String> {
        let size = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (size, rest) = name.strip_prefix("hugetlb.")?.split_once('.')?;
            (rest == suffix).then(|| size.to_owned())
        };
        let mut sizes: Vec<_> = fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(size)
            .collect();
        sizes.sort();
        sizes
    }
}

pub fn number(word: &str) -> u64 {
    if word == "max" {
        u64::MAX
    } else {
        word.parse().unwrap_or(0)
    }
}

/// The value of `key`, in lines of `key value` or in words of `key=value`.
pub fn word<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut words = text.split([' ', '\n', '=']);
    words.find(|word| *word == key).and_then(|_| words.next())
}

pub fn field(text: &str, key: &str) -> u64 {
    word(text, key).map_or(0, number)
}

/// Builds a message from the keys of a file: `field` where the key has the field's name, and
/// `field = "key"` otherwise. Fields after a semicolon are given as they are.
macro_rules! from_keys {
    ($text:expr => $message:ident { $($field:ident $(= $key:literal)?),* $(; $($rest:tt)*)? }) => {{
        let text: &str = $text;
        $message {
            $($field: $crate::task::cgroup::files::field(text, [$($key,)? stringify!($field)][0]),)*
            $($($rest)*)?
            ..Default::default()
        }
    }};
}
pub(super) use from_keys;

/// Builds an `RdmaStat`, which both versions define alike.
macro_rules! rdma {
    ($directory:expr) => {{
        let entries = |file| -> Vec<RdmaEntry> {
            let entry = |line: &str| {
                let count = |key| {
                    $crate::task::cgroup::files::field(line, key)
                        .try_into()
                        .unwrap_or(u32::MAX)
                };
                RdmaEntry {
                    device: line.split(' ').next().unwrap_or_default().into(),
                    hca_handles: count("hca_handle"),
                    hca_objects: count("hca_object"),
                    ..Default::default()
                }
            };
            $directory.text(file).lines().map(entry).collect()
        };
        RdmaStat {
            current: entries("rdma.current"),
            limit: entries("rdma.max"),
            ..Default::default()
        }
    }};
}
pub(super) use rdma;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_match_whole_words() {
        let text = "oom 1\noom_kill 2\n8:0 rbytes=3 wbytes=max\n";
        let values = ["oom", "oom_kill", "rbytes", "wbytes", "kill"].map(|key| field(text, key));
        assert_eq!(values, [1, 2, 3, u64::MAX, 0]);
    }
}
