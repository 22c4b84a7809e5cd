apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: cdi-shim
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cdi-shim
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cdi-shim
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
    spec:
      # To find containerd's process, and for systemctl.
      hostPID: true
      # So that it can start before any CNI plugin.
      hostNetwork: true
      automountServiceAccountToken: false
      # Time for a rollback if the pod is stopped in the middle of a change. Otherwise stopping it
      # changes nothing.
      terminationGracePeriodSeconds: 300
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: installer
          image: {{ printf "%s:%s" .Values.image.repository (toString (default .Chart.AppVersion .Values.image.tag)) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - {{ ternary "uninstall" "install" .Values.uninstall }}
            - --host-root=/host
            - --stay
            - {{ printf "--restart-command=%s" .Values.restartCommand | quote }}
            {{- if not .Values.uninstall }}
            {{- with .Values.guard }}
            - --guard={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- end }}
          {{- if not .Values.uninstall }}
          readinessProbe:
            exec:
              command:
                - /usr/bin/cdi-shim
                - doctor
                - --host-root=/host
                - --only=handler,shim
                - --strict
            periodSeconds: 15
            timeoutSeconds: 15
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - name: host
              mountPath: /host
              # Without it this pod would hold on to other pods' volumes.
              mountPropagation: HostToContainer
      volumes:
        - name: host
          hostPath:
            path: /
            type: Directory
