# Values for the GPU Operator's chart on nodes with cdi-shim.
toolkit:
  enabled: false
# The CDI spec is made from the node's own driver. A driver container's is not seen.
driver:
  enabled: false
