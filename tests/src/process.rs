//! The task API's calls on one process: a container's first, or an exec.

use std::io::Write;

use containerd_client::services::v1::{
    CloseIoRequest, DeleteProcessRequest, DeleteResponse, DeleteTaskRequest, GetRequest,
    KillRequest, ResizePtyRequest, StartRequest, WaitRequest,
};
use containerd_client::types::v1;

use crate::rpc::namespaced;
use crate::stdio::Stdio;
use crate::{Node, Output, Result, Stream, call};

pub struct Process<'a> {
    pub(crate) node: &'a Node,
    /// The container's id.
    pub id: String,
    /// Empty for the container's first process.
    pub exec_id: String,
    pub(crate) stdio: Stdio,
}

impl Process<'_> {
    fn ids(&self) -> (String, String) {
        (self.id.clone(), self.exec_id.clone())
    }

    /// Gives the pid.
    pub fn start(&self) -> Result<u32> {
        let (container_id, exec_id) = self.ids();
        let request = StartRequest {
            container_id,
            exec_id,
        };
        Ok(call(self.node.client().tasks().start(namespaced(request)))?.pid)
    }

    pub fn state(&self) -> Result<v1::Process> {
        let (container_id, exec_id) = self.ids();
        let request = GetRequest {
            container_id,
            exec_id,
        };
        Ok(call(self.node.client().tasks().get(namespaced(request)))?
            .process
            .unwrap_or_default())
    }

    pub fn status(&self) -> Result<v1::Status> {
        Ok(self.state()?.status())
    }

    /// Gives the exit status.
    pub fn wait(&self) -> Result<u32> {
        let (container_id, exec_id) = self.ids();
        let request = WaitRequest {
            container_id,
            exec_id,
        };
        Ok(call(self.node.client().tasks().wait(namespaced(request)))?.exit_status)
    }

    pub fn kill(&self, signal: u32) -> Result {
        self.signal(signal, false)
    }

    /// Signals every process of the container.
    pub fn kill_all(&self, signal: u32) -> Result {
        self.signal(signal, true)
    }

    fn signal(&self, signal: u32, all: bool) -> Result {
        let (container_id, exec_id) = self.ids();
        let request = KillRequest {
            container_id,
            exec_id,
            signal,
            all,
        };
        call(self.node.client().tasks().kill(namespaced(request)))
    }

    pub fn resize(&self, width: u32, height: u32) -> Result {
        let (container_id, exec_id) = self.ids();
        let request = ResizePtyRequest {
            container_id,
            exec_id,
            width,
            height,
        };
        call(self.node.client().tasks().resize_pty(namespaced(request)))
    }

    pub fn delete(&self) -> Result<DeleteResponse> {
        let (container_id, exec_id) = self.ids();
        let mut tasks = self.node.client().tasks();
        if exec_id.is_empty() {
            call(tasks.delete(namespaced(DeleteTaskRequest { container_id })))
        } else {
            call(tasks.delete_process(namespaced(DeleteProcessRequest {
                container_id,
                exec_id,
            })))
        }
    }

    pub fn stdout(&self) -> &Stream {
        self.stdio.stdout.as_ref().expect("stdout is a FIFO")
    }

    pub fn stderr(&self) -> &Stream {
        self.stdio.stderr.as_ref().expect("stderr is a FIFO")
    }

    pub fn write_stdin(&self, bytes: impl AsRef<[u8]>) {
        let mut stdin = self.stdio.stdin.lock().expect("no writer has panicked");
        stdin
            .as_mut()
            .expect("stdin is open")
            .write_all(bytes.as_ref())
            .expect("write to stdin");
    }

    /// Closes the client's end of stdin, and asks the shim to close its own.
    pub fn close_stdin(&self) -> Result {
        self.stdio
            .stdin
            .lock()
            .expect("no writer has panicked")
            .take();
        let (container_id, exec_id) = self.ids();
        let request = CloseIoRequest {
            container_id,
            exec_id,
            stdin: true,
        };
        call(self.node.client().tasks().close_io(namespaced(request)))
    }

    /// Closes the client's ends of all FIFOs, runs `meanwhile`, and opens them again.
    pub fn reattach(&mut self, meanwhile: impl FnOnce()) {
        (self.stdio.stdin, self.stdio.stdout, self.stdio.stderr) = Default::default();
        meanwhile();
        self.stdio = Stdio::attach(
            self.node,
            self.stdio.addresses.clone(),
            self.stdio.is_terminal,
        );
    }

    /// Reads the rest of the output, waits for the exit, and deletes the process.
    pub fn finish(&self) -> Result<Output> {
        let read =
            |stream: &Option<Stream>| stream.as_ref().map(Stream::read_to_end).unwrap_or_default();
        std::thread::scope(|scope| {
            let readers = [&self.stdio.stdout, &self.stdio.stderr]
                .map(|stream| scope.spawn(move || read(stream)));
            let status = self.wait()?;
            self.delete()?;
            let [stdout, stderr] = readers.map(|reader| reader.join().expect("read the output"));
            Ok(Output::new(status, &stdout, &stderr))
        })
    }
}
