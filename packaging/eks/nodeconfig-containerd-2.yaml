# For AMIs with containerd 2.x. nodeadm merges this into containerd's config at every boot.
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  containerd:
    config: |
      [plugins."io.containerd.cri.v1.runtime".containerd]
      default_runtime_name = "nvidia"

      [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]
      runtime_type = "io.containerd.runc.v2"
      runtime_path = "/usr/local/bin/containerd-shim-cdi-v2"
      base_runtime_spec = "/etc/containerd/base-runtime-spec.json"
      options = { BinaryName = "/usr/sbin/runc", SystemdCgroup = true }

      [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia-cdi]
      runtime_type = "io.containerd.runc.v2"
      runtime_path = "/usr/local/bin/containerd-shim-cdi-v2"
      base_runtime_spec = "/etc/containerd/base-runtime-spec.json"
      options = { BinaryName = "/usr/sbin/runc", SystemdCgroup = true }

      [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia-legacy]
      runtime_type = "io.containerd.runc.v2"
      runtime_path = "/usr/local/bin/containerd-shim-cdi-v2"
      base_runtime_spec = "/etc/containerd/base-runtime-spec.json"
      options = { BinaryName = "/usr/sbin/runc", SystemdCgroup = true }

      [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
      runtime_type = "io.containerd.runc.v2"
      base_runtime_spec = "/etc/containerd/base-runtime-spec.json"
      options = { BinaryName = "/usr/sbin/runc", SystemdCgroup = true }
