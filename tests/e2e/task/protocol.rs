//! The shim's process protocol, spoken by hand, in forms that one containerd alone never uses.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use containerd_client::types::RuntimeInfo;
use containerd_shim::protos::api::{
    ConnectRequest, ConnectResponse, DeleteResponse, ShutdownRequest,
};
use containerd_shim::protos::bootstrap_api::{BootstrapParams, BootstrapResult};
use containerd_shim::protos::protobuf::Message;
use containerd_shim::protos::ttrpc::{self, Code};
use testnode::{NAMESPACE, Node, SHIM_PATH, SOCKET, deadline};

const BUNDLE: &str = "/run/bundle";
const FLAGS: [&str; 6] = ["-namespace", NAMESPACE, "-address", SOCKET, "-id", "alone"];

/// Runs the shim as containerd would, and gives its standard output.
fn invoke(node: &Node, args: &[&str], stdin: &[u8]) -> Vec<u8> {
    node.write(format!("{BUNDLE}/config.json"), "{}");
    node.write(format!("{BUNDLE}/log"), "");
    // The shim reads its parent's OOM score, so it needs a parent inside the node.
    let mut shim = node.command("timeout");
    shim.args(["--foreground", &deadline().as_secs().to_string(), "env"]);
    shim.args([
        "-C",
        BUNDLE,
        &format!("TTRPC_ADDRESS={SOCKET}.ttrpc"),
        SHIM_PATH,
    ])
    .args(args);
    let mut shim = shim
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    shim.stdin.take().unwrap().write_all(stdin).unwrap();
    let output = shim.wait_with_output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    output.stdout
}

fn act(node: &Node, action: &[&str], stdin: &[u8]) -> Vec<u8> {
    invoke(node, &[&FLAGS, action].concat(), stdin)
}

/// One ttrpc call, on a connection of its own.
fn ask(
    node: &Node,
    address: &str,
    service: &str,
    method: &str,
    message: &impl Message,
) -> ttrpc::Response {
    let path = address
        .strip_prefix("unix://")
        .expect("the address has a scheme");
    let mut socket = node.inside(|| UnixStream::connect(path)).unwrap();
    socket.set_read_timeout(Some(deadline())).unwrap();
    let payload = message.write_to_bytes().unwrap();
    let request = ttrpc::Request {
        service: service.into(),
        method: method.into(),
        payload,
        ..Default::default()
    };
    let body = request.write_to_bytes().unwrap();
    let length = u32::try_from(body.len()).unwrap().to_be_bytes();
    // The length, stream 1, the type "request", and no flags.
    socket
        .write_all(&[&length[..], &[0, 0, 0, 1, 1, 0], &body].concat())
        .unwrap();

    let mut header = [0; 10];
    socket.read_exact(&mut header).unwrap();
    let mut body = vec![0; u32::from_be_bytes(header[..4].try_into().unwrap()) as usize];
    socket.read_exact(&mut body).unwrap();
    ttrpc::Response::parse_from_bytes(&body).unwrap()
}

fn check_and_shut_down(node: &Node, address: &str) {
    let mode = node
        .run(&["stat", "-c", "%a", &address["unix://".len()..]])
        .success();
    assert_eq!(mode, "600\n");
    for service in ["containerd.task.v2.Task", "containerd.task.v3.Task"] {
        let reply = ask(node, address, service, "Connect", &ConnectRequest::new());
        assert_eq!(reply.status.code(), Code::OK, "{service}");
        assert_eq!(
            ConnectResponse::parse_from_bytes(&reply.payload)
                .unwrap()
                .shim_pid,
            node.shim_pid()
        );
    }
    ask(
        node,
        address,
        "containerd.task.v2.Task",
        "Shutdown",
        &ShutdownRequest::new(),
    );
    node.assert_clean();
}

#[test]
fn both_bootstrap_forms_give_a_server_of_both_task_versions() {
    let node = Node::start();
    let reply = String::from_utf8(act(&node, &["start"], b"")).unwrap();
    let json = serde_json::from_str::<serde_json::Value>(&reply).unwrap_or_default();
    check_and_shut_down(&node, json["address"].as_str().unwrap_or(&reply));

    let params = BootstrapParams {
        instance_id: "alone".into(),
        namespace: NAMESPACE.into(),
        containerd_grpc_address: SOCKET.into(),
        containerd_ttrpc_address: format!("{SOCKET}.ttrpc"),
        ..Default::default()
    };
    let start = || act(&node, &["start"], &params.write_to_bytes().unwrap());
    let result = BootstrapResult::parse_from_bytes(&start()).unwrap();
    assert_eq!((result.version, &*result.protocol), (3, "ttrpc"));

    let first = node.shim_pid();
    assert_eq!(BootstrapResult::parse_from_bytes(&start()).unwrap(), result);
    assert_eq!(
        node.shim_pid(),
        first,
        "a second start must find the first server"
    );

    node.kill(first, "KILL");
    testnode::eventually("the server is gone", || !node.is_alive(first));
    assert_eq!(BootstrapResult::parse_from_bytes(&start()).unwrap(), result);
    check_and_shut_down(&node, &result.address);
}

#[test]
fn delete_works_when_no_container_was_created() {
    let node = Node::start();
    let reply = act(&node, &["-bundle", BUNDLE, "delete"], b"");
    assert_eq!(
        DeleteResponse::parse_from_bytes(&reply)
            .unwrap()
            .exit_status,
        137
    );
    node.assert_clean();
}

#[test]
fn info_passes_on_runcs_features() {
    let node = Node::builder().prepare();
    let info: RuntimeInfo = prost::Message::decode(&*invoke(&node, &["-info"], b"")).unwrap();
    let features = info.features.unwrap();
    assert_eq!(
        features.type_url,
        "types.containerd.io/opencontainers/runtime-spec/1/features/Features"
    );
    let parse = |json: &[u8]| serde_json::from_slice::<serde_json::Value>(json).unwrap();
    assert_eq!(
        parse(&features.value),
        parse(node.sh("runc features").as_bytes())
    );
    node.assert_clean();
}
