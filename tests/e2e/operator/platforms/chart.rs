//! The Helm chart: its DaemonSet's pod is run through CRI as a kubelet would run it.

use std::process::Command;

use k8s_cri::v1::{ContainerState, MountPropagation, NamespaceMode};
use serde_json::Value;
use testnode::{Container, Image, Node, Output, Pod, Result, SHIM_PATH, eventually};

use super::{assert_base_spec_applies, eks, runnable, write_base_spec};
use crate::operator::packages::{ARCH, VERSION, deliver};
use crate::operator::{CONFIG, Operate, repository, start, stock};

fn helm(args: &[&str]) -> Output {
    let mut helm = Command::new("helm");
    let output = helm
        .args(args)
        .arg(repository().join("packaging/chart"))
        .output();
    output
        .expect("helm is in PATH: run `make test-chart`")
        .into()
}

struct Installer<'a> {
    pod: Pod<'a>,
    container: Container<'a>,
    spec: Value,
}

impl<'a> Installer<'a> {
    fn start(node: &'a Node, values: &str) -> Result<Self> {
        let values = format!("restartCommand=/run/node/restart,{values}");
        let yaml = helm(&[
            "template",
            "cdi-shim",
            "--set",
            values.trim_end_matches(','),
        ])
        .success();
        let daemon_set: Value = serde_saphyr::from_str(&yaml).unwrap();
        let template = &daemon_set["spec"]["template"]["spec"];
        let spec = template["containers"][0].clone();
        assert_eq!(
            (&template["hostPID"], &template["hostNetwork"]),
            (&true.into(), &true.into())
        );
        let privileged = spec["securityContext"]["privileged"] == true;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let (source, target) = (
            &template["volumes"][0]["hostPath"]["path"],
            &spec["volumeMounts"][0]["mountPath"],
        );

        let pod = node
            .pod()
            .host_network()
            .namespaces(|it| it.pid = NamespaceMode::Node.into());
        let pod = pod.security(|it| it.privileged = privileged).run()?;
        let container = (pod.container(&Image::pause(), &[]))
            .mount(&text(source), &text(target), false)
            .security(|it| it.privileged = privileged)
            .config(|config| {
                config.image.get_or_insert_default().image = text(&spec["image"]);
                config.args = spec["args"].as_array().unwrap().iter().map(text).collect();
                config.mounts[0].set_propagation(MountPropagation::PropagationHostToContainer);
            })
            .start()?;
        Ok(Self {
            pod,
            container,
            spec,
        })
    }

    fn is_ready(&self) -> bool {
        let probe = self.spec["readinessProbe"]["exec"]["command"]
            .as_array()
            .unwrap();
        let probe: Vec<_> = probe.iter().filter_map(Value::as_str).collect();
        self.container
            .exec(&probe)
            .is_ok_and(|output| output.status == 0)
    }

    fn wait_for_log(&self, words: &str) {
        let logged = |log: Output| log.stdout.contains(words) || log.stderr.contains(words);
        eventually(&format!("the installer logs {words:?}"), || {
            self.container.log().is_ok_and(logged)
        });
    }
}

fn the_daemon_sets_life(node: &Node) -> Result {
    // The chart's own command, counted.
    node.write_program(
        "/run/node/restart",
        "#!/bin/sh\necho >>/run/node/restarts\nsystemctl restart containerd\n",
    );
    let archive = deliver(node, &format!("cdi-shim-{VERSION}-{ARCH}.oci.tar"));
    node.ctr(&["images", "import", &archive]).success();
    eventually("CRI knows the image", || {
        node.cri()
            .image_id(&format!("localhost/cdi-shim:{VERSION}"))
            .is_some()
    });
    let served = node.served();

    let failing = Installer::start(node, "restartCommand=/bin/false")?;
    failing.wait_for_log("rolled back");
    assert!(!failing.is_ready());
    assert_eq!(
        failing.container.status()?.state(),
        ContainerState::ContainerRunning,
        "it is not tried again"
    );
    failing.pod.remove()?;

    let first = Installer::start(node, "")?;
    eventually("the installer is ready", || first.is_ready());
    node.assert_gpu_pod_works("")?;
    assert_base_spec_applies(node)?;
    let files = node.files();
    first.container.stop(30)?;
    assert_eq!(first.container.status()?.exit_code, 0);
    first.pod.remove()?;
    node.assert_gpu_pod_works("")?;

    let second = Installer::start(node, "maxUnavailable=2")?;
    second.wait_for_log("No file needs to change");
    assert!(second.is_ready());
    assert_eq!((node.files(), node.restarts()), (files, 1));
    second.pod.remove()?;

    let last = Installer::start(node, "uninstall=true")?;
    last.wait_for_log("was restarted");
    assert_eq!((node.served(), node.restarts()), (served, 2));
    last.pod.remove()?;
    assert!(node.exists(SHIM_PATH), "that pod ran on it");
    let again = Installer::start(node, "uninstall=true")?;
    again.wait_for_log(&format!("remove  {SHIM_PATH}"));
    again.pod.remove()?;
    node.assert_plain_pod_works("")
}

#[test]
#[ignore = "needs Helm: make test-chart"]
fn on_eks() -> Result {
    the_daemon_sets_life(&start(stock(), |node| eks::prepare(node, false)))
}

/// kind keeps version 2 on containerd 2, and has no imports.
#[test]
#[ignore = "needs Helm: make test-chart"]
fn on_kind() -> Result {
    let handler = |name: &str| {
        format!(
            "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.{name}]\n\
             runtime_type = 'io.containerd.runc.v2'\nbase_runtime_spec = '/etc/containerd/cri-base.json'\n\
             options.SystemdCgroup = true\n"
        )
    };
    let config = format!(
        "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'overlayfs'\n\
         discard_unpacked_layers = true\ndefault_runtime_name = 'runc'\n{}{}",
        handler("runc"),
        handler("test-handler")
    );
    the_daemon_sets_life(&start(stock(), |node| {
        write_base_spec(node, "/etc/containerd/cri-base.json");
        node.write(CONFIG, runnable(node, &config));
    }))
}

#[test]
#[ignore = "needs Helm: make test-chart"]
fn the_chart_is_sound() {
    helm(&["lint", "--strict"]).success();
    assert!(
        helm(&["template", "--set", "guard=off"])
            .failure()
            .contains("guard")
    );
    assert!(
        helm(&["template", "--set", "runtimeClass=true"])
            .success()
            .contains("handler: nvidia")
    );
    assert!(
        helm(&["show", "chart"])
            .success()
            .contains(&format!("appVersion: {VERSION}"))
    );
}
