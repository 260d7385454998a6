{{- define "faro.name" -}}
{{- ternary .Release.Name (printf "%s-faro" .Release.Name) (contains "faro" .Release.Name) -}}
{{- end }}

{{- define "faro.selector" -}}
app.kubernetes.io/name: faro
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* Helm reads numbers as floats, and would print a million as 1e+06. */}}
{{- define "faro.text" -}}
{{- if kindIs "float64" . }}{{ int64 . }}{{ else }}{{ . }}{{ end -}}
{{- end }}

{{- define "faro.image" -}}
{{- $repository := required "set image.repository to the image that you built" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (include "faro.text" (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- /* The kubelet shares the node's network with faro, so loopback reaches any admin.address. */}}
{{- define "faro.probe" -}}
httpGet:
  host: 127.0.0.1
  port: {{ .admin.port }}
  path: {{ .path }}
timeoutSeconds: 5
{{- end }}

{{- define "faro.podUid" -}}
env:
  - name: POD_UID
    valueFrom:
      fieldRef:
        fieldPath: metadata.uid
{{- end }}

{{- define "faro.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
{{- end }}

{{- define "faro.authenticates" -}}
{{ dig "spark.authenticate" true (.Values.sparkConf | default dict) | toString | trim | lower }}
{{- end }}

{{- /* Without the jar an application brings no secret, so it needs the cluster's, or none. */}}
{{- define "faro.admitsAppsWithoutJar" -}}
{{- $flags := list .Values.sparkConf .Values.extraArgs | toJson }}
{{- $named := regexMatch "spark.authenticate(.secret|=false)|--properties-file" $flags }}
{{- if or .Values.propertiesSecret $named (ne (include "faro.authenticates" .) "true") }}true{{ end -}}
{{- end }}

{{- define "faro.tokenSecret" -}}
{{ .Values.admin.tokenSecret | default (printf "%s-admin-token" (include "faro.name" .)) }}
{{- end }}

{{/* The taints that start an evacuation, as JSON. faro has to stay on a node that has one. */}}
{{- define "faro.removalTaints" -}}
{{- if .Values.evacuation.peerSecret }}
{{- $known := list "faro-evacuate" "ToBeDeletedByClusterAutoscaler" "karpenter.sh/disrupted" }}
{{- $spot := list "aws-node-termination-handler/spot-itn" "cloud.google.com/impending-node-termination" }}
{{- concat $known $spot .Values.evacuation.extraTaints | toJson }}
{{- else }}[]{{ end }}
{{- end }}

{{- define "faro.readyLabel" -}}
{{ include "faro.name" . | trunc 57 }}-ready
{{- end }}

{{- /* For objects outside any namespace, where two releases may share a name. */}}
{{- define "faro.clusterName" -}}
{{ include "faro.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "faro.placement" -}}
priorityClassName: {{ .Values.priorityClassName | default "system-node-critical" | quote }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson .Values.nodeSelector }}
{{- $tolerations := .Values.tolerations | default list }}
{{- range include "faro.removalTaints" . | fromJsonArray }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
{{- end }}
tolerations: {{ toJson $tolerations }}
affinity: {{ toJson .Values.affinity }}
{{- end }}
