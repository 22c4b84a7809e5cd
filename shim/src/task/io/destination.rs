//! Where output goes, as the scheme of the stdout string says.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    /// Each stream's string is the path of a FIFO or of an existing file, or is empty.
    Paths,
    File(PathBuf),
    Program(LogProgram),
}

#[derive(Debug, PartialEq, Eq)]
pub struct LogProgram {
    pub path: PathBuf,
    pub args: Vec<String>,
    /// Closing the readiness pipe without a byte is a failure.
    pub must_confirm: bool,
}

impl Destination {
    pub fn parse(stdout: &str) -> Result<Self> {
        let Some((scheme, rest)) = stdout
            .split_once(':')
            .filter(|(scheme, _)| !scheme.contains('/'))
        else {
            return Ok(Self::Paths);
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let path = percent_decode_str(path.strip_prefix("//").unwrap_or(path));
        let path = PathBuf::from(OsString::from_vec(path.collect()));
        let program = |path, must_confirm| {
            let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
            let args = pairs.flat_map(<[String; 2]>::from).collect();
            Self::Program(LogProgram {
                path,
                args,
                must_confirm,
            })
        };
        Ok(match scheme.to_lowercase().as_str() {
            "file" => Self::File(path),
            "binary" => program(path, false),
            "binary-v2" => program(path, true),
            _ => bail!(
                "unknown STDIO scheme {scheme} in {stdout:?}; use a FIFO, file:// or binary://"
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_in_a_path_is_no_scheme() {
        assert_eq!(Destination::parse("/run/a:b").unwrap(), Destination::Paths);
        assert_eq!(Destination::parse("").unwrap(), Destination::Paths);
    }

    #[test]
    fn paths_and_arguments_are_decoded() {
        assert_eq!(
            Destination::parse("file:///a%20b").unwrap(),
            Destination::File("/a b".into())
        );
        let args = ["--to", "/x y", "k", ""].map(String::from).into();
        assert_eq!(
            Destination::parse("binary-v2:///log?--to=%2Fx+y&k").unwrap(),
            Destination::Program(LogProgram {
                path: "/log".into(),
                args,
                must_confirm: true
            })
        );
    }

    #[test]
    fn an_unknown_scheme_is_named() {
        assert!(
            Destination::parse("tcp://x")
                .unwrap_err()
                .to_string()
                .contains("scheme tcp")
        );
    }
}
