//! Watching and delaying a process's system calls.

use std::process::Child;

use crate::{Node, eventually};

/// A running strace.
pub struct Trace<'a> {
    node: &'a Node,
    strace: Child,
    file: String,
}

impl Node {
    /// Attaches strace, with these options, to a process and to all that it starts.
    pub fn trace(&self, pid: u32, options: &[&str]) -> Trace<'_> {
        let file = format!("/run/node/{}", self.new_id("trace"));
        let script = format!(
            r#"echo $$ >{file}.pid; exec strace -f -s 256 -e signal=none -o {file} -p {pid} "$@" 2>{file}.err"#
        );
        let strace = self
            .command("sh")
            .args(["-c", &script, "sh"])
            .args(options)
            .spawn();
        let errors = format!("{file}.err");
        eventually("strace is attached", || {
            self.exists(&errors) && self.read(&errors).contains("attached")
        });
        Trace {
            node: self,
            strace: strace.expect("run nsenter"),
            file,
        }
    }
}

impl Trace<'_> {
    /// What has been traced so far.
    pub fn text(&self) -> String {
        self.node.read(&self.file)
    }

    /// Detaches, and gives all that was traced.
    pub fn finish(mut self) -> String {
        // It has ended by itself if the process has.
        self.node
            .run(&["sh", "-c", &format!("kill $(cat {}.pid)", self.file)]);
        self.strace.wait().expect("wait for strace");
        self.text()
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        // strace itself goes with the node.
        let _ = self.strace.kill().and_then(|()| self.strace.wait());
    }
}
