# Values for Mokka's chart on a cluster with cdi-shim.
nodeAgent:
  containerRuntime:
    # cdi-shim supplies the `nvidia` handler. Mokka then restarts containerd no more.
    enabled: false
