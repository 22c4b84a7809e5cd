image:
  # The name in the archive from `make package`, which is what `kind load image-archive` gives it.
  repository: localhost/cdi-shim
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# true restores each node. Deleting the release leaves the nodes as they are.
uninstall: false

# auto, enforce or audit. Empty stops on a node where a running container has GPUs without an allocation.
guard: ""

# Run by the node's shell.
restartCommand: systemctl restart containerd

# More arguments for `cdi-shim install`, such as [--bin-dir, /opt/bin].
extraArgs: []

# Creates the RuntimeClass `nvidia`. The GPU Operator creates its own.
runtimeClass: false

# A node that fails stays unready, which stops an upgrade there.
maxUnavailable: 1
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
# No memory limit: the node's containerd binary runs in this pod to check the config.
resources:
  requests:
    cpu: 5m
    memory: 16Mi
