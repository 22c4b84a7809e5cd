//! A wrapper around runc that fails or hangs on request.

use crate::{Node, TaskBuilder, eventually};

const FOLDER: &str = "/run/node/faults";
const WRAPPER: &str = r#"#!/bin/sh
cd /run/node/faults
for word; do
    [ "$previous" != --log ] || log=$word
    case $word in create | start | exec | kill | delete | pause | resume | update | ps) verb=$word; break ;; esac
    previous=$word
done
echo "$*" >>calls
if [ -e "fail-$verb" ]; then
    echo "{\"level\": \"error\", \"msg\": \"$verb was told to fail\"}" >>"$log"
    echo "$verb was told to fail" >&2
    exit 1
fi
while [ -e "hold-$verb" ]; do : >"holding-$verb"; sleep 0.05; done
cd "$OLDPWD"
exec runc "$@"
"#;

/// A shell script to use as `BinaryName`. Its methods take one of runc's verbs, such as `create`.
pub struct FaultyRunc<'a>(&'a Node);

impl<'a> FaultyRunc<'a> {
    pub const PATH: &'static str = "/usr/local/bin/faulty-runc";

    pub fn install(node: &'a Node) -> Self {
        node.write(format!("{FOLDER}/calls"), "");
        node.write_program(Self::PATH, WRAPPER);
        Self(node)
    }

    /// Begins a task that runs a script in busybox, through the wrapper.
    pub fn script(&self, script: &str) -> TaskBuilder<'a> {
        self.0.script(script).binary(Self::PATH)
    }

    /// From now on the verb fails with `<verb> was told to fail`.
    pub fn fail(&self, verb: &str) {
        self.0.write(format!("{FOLDER}/fail-{verb}"), "");
    }

    /// From now on the verb hangs.
    pub fn hold(&self, verb: &str) {
        self.0.write(format!("{FOLDER}/hold-{verb}"), "");
    }

    pub fn wait_until_holding(&self, verb: &str) {
        eventually("runc is called", || {
            self.0.exists(format!("{FOLDER}/holding-{verb}"))
        });
    }

    /// Ends all faults. Calls that hang go on.
    pub fn mend(&self) {
        self.0.sh(&format!(
            "rm -f {FOLDER}/hold-* {FOLDER}/holding-* {FOLDER}/fail-*"
        ));
    }

    /// The arguments of each call so far.
    pub fn calls(&self) -> Vec<String> {
        self.0
            .read(format!("{FOLDER}/calls"))
            .lines()
            .map(String::from)
            .collect()
    }
}
