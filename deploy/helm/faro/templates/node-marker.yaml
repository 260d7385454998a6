{{- if include "faro.hasMarker" . }}
{{- $evacuates := include "faro.peerSecret" . }}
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
        runAsGroup: {{ int64 .Values.runAsGroup }}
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
            {{- if .Values.admin.tokenSecret }}
            - --admin-token-file=/etc/faro/admin/token
            {{- end }}
            {{- if $evacuates }}
            - --state-dir=/var/lib/faro
            - --deadline={{ int64 (.Values.evacuation.deadlineSeconds | default 100) }}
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
          resources: {{ (.Values.nodeMarker | default dict).resources | default dict | toJson }}
      {{- if or .Values.admin.tokenSecret $evacuates }}
          volumeMounts:
            {{- if .Values.admin.tokenSecret }}
            - name: admin-token
              mountPath: /etc/faro/admin
            {{- end }}
            {{- if $evacuates }}
            # For the control socket.
            - name: state
              mountPath: /var/lib/faro
              readOnly: true
            {{- end }}
      volumes:
        {{- with .Values.admin.tokenSecret }}
        - name: admin-token
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- if $evacuates }}
        - name: state
          hostPath:
            path: {{ .Values.stateDir | quote }}
            type: DirectoryOrCreate
        {{- end }}
      {{- end }}
{{- end }}
