# Values for the GPU Operator's chart on nodes with cdi-shim.
toolkit:
  enabled: false
# For a driver on the host. true has the operator run its driver container, which the shim finds too.
driver:
  enabled: false
