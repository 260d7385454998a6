{{- $name := include "faro.name" . }}
{{- range $tenant := .Values.tenants }}
{{- $dirs := list }}
{{- range $index, $root := $.Values.localDirs }}
{{- $dir := printf "%s/%s" $root $tenant | clean }}
{{- $dirs = append $dirs $dir }}
{{- $volume := printf "%s.%s.%d" (include "faro.clusterName" $) $tenant $index }}
---
# It names no node, so each pod that mounts it gets the directory of the node that it runs on.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
spec:
  accessModes: [ReadWriteMany]
  # Kubernetes demands a size, and does not enforce it for a host path.
  capacity:
    storage: 1Gi
  claimRef:
    name: {{ $name }}-{{ $index }}
    namespace: {{ $tenant | quote }}
  hostPath:
    path: {{ $dir | quote }}
    type: Directory
  persistentVolumeReclaimPolicy: Retain
  storageClassName: ""
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-{{ $index }}
  namespace: {{ $tenant | quote }}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
  storageClassName: ""
  volumeName: {{ $volume }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $tenant | quote }}
data:
  executor: |
    apiVersion: v1
    kind: Pod
    spec:
      {{- if $.Values.nodeMarker.enabled }}
      nodeSelector:
        {{ include "faro.readyLabel" $ }}: "true"
      {{- end }}
      containers:
        - name: executor
          env:
            - name: FARO_HOST
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: FARO_APP
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['spark-app-selector']
            # One directory for each application, which faro deletes whole.
            - name: SPARK_EXECUTOR_DIRS
              value: {{ printf "%s/faro-app-$(FARO_APP)" (join "/faro-app-$(FARO_APP):" $dirs) | quote }}
          volumeMounts:
            {{- range $index, $dir := $dirs }}
            - name: spark-local-dir-{{ $index }}
              mountPath: {{ $dir | quote }}
            {{- end }}
      volumes:
        {{- range $index, $dir := $dirs }}
        - name: spark-local-dir-{{ $index }}
          persistentVolumeClaim:
            claimName: {{ $name }}-{{ $index }}
        {{- end }}
{{- end }}
