{{- if .Values.nodeMarker.enabled }}
{{- $evacuates := .Values.evacuation.peerSecret }}
{{- $name := printf "%s-node-marker" (include "faro.name" .) }}
# Apart from faro's pod, so that it can speak for a node where that pod cannot start, and so that the
# process which tenants talk to has no token for the API server.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: faro-node-marker
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: faro-node-marker
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
      {{- if $evacuates }}
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
      {{- end }}
    spec:
      # Loopback then reaches faro, whatever admin.address is.
      hostNetwork: true
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        runAsUser: {{ int64 .Values.runAsUser }}
        # faro sees the node's processes, and could read the token of one with its user and group.
        runAsGroup: {{ ternary 65533 65534 (eq (int64 .Values.runAsGroup) 65534) }}
        seccompProfile:
          type: RuntimeDefault
      {{- include "faro.placement" . | nindent 6 }}
      containers:
        - name: node-marker
          {{- include "faro.image" . | nindent 10 }}
          command: [faro-node-marker]
          args:
            - --node=$(NODE_NAME)
            - --label={{ include "faro.readyLabel" . }}
            - --admin=127.0.0.1:{{ .Values.admin.port }}
            - --state-dir=/var/lib/faro
            {{- if include "faro.admitsAppsWithoutJar" . }}
            {{- range .Values.tenants }}
            - --pods-in={{ . }}
            {{- else }}
            - --pods-anywhere
            {{- end }}
            {{- end }}
            {{- if $evacuates }}
            - --deadline={{ int64 .Values.evacuation.deadlineSeconds }}
            {{- range include "faro.removalTaints" . | fromJsonArray }}
            - {{ printf "--removal-taint=%s" . | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            {{- include "faro.confined" . | nindent 12 }}
            capabilities:
              drop: [ALL]
          resources: {{ toJson .Values.nodeMarker.resources }}
          volumeMounts:
            # For the control socket, and for its own record of the pods.
            - name: state
              mountPath: /var/lib/faro
      volumes:
        - name: state
          hostPath:
            path: {{ .Values.stateDir | quote }}
            type: DirectoryOrCreate
{{- end }}
