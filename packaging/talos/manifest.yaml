version: v1alpha1
metadata:
  name: cdi-shim
  version: "@VERSION@"
  author: cdi-shim
  description: Makes cdi-shim, which gives containers their GPUs from CDI specs, the default CRI handler.
  compatibility:
    talos:
      # The first release whose NVIDIA extension writes a CDI spec.
      version: ">= v1.13.0"
