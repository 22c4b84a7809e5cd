# A kubelet with no API server: it runs the pods in one folder, and serves only its statistics.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: systemd
enableServer: false
healthzPort: 0
address: 127.0.0.1
readOnlyPort: 10255
authentication:
  webhook:
    enabled: false
authorization:
  mode: AlwaysAllow
makeIPTablesUtilChains: false
