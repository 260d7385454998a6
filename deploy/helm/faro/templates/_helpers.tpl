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
  port: admin
  path: {{ . }}
timeoutSeconds: 5
{{- end }}

{{- define "faro.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
{{- end }}
