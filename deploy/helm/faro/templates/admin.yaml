{{- if not .Values.admin.tokenSecret }}
{{- $name := include "faro.tokenSecret" . }}
{{- /* Without a cluster to ask, as in `helm template`, each rendering has a new token. */}}
{{- $kept := dig "data" "token" "" (lookup "v1" "Secret" .Release.Namespace $name) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
data:
  token: {{ $kept | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- if ne .Values.admin.address "127.0.0.1" }}
---
# The pods declare no port, so this names it for monitoring.
apiVersion: v1
kind: Service
metadata:
  name: {{ regexReplaceAll "^[^a-z]+|[.]" (include "faro.name" .) "" | trunc 57 }}-admin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "faro.selector" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "faro.selector" . | nindent 4 }}
  ports:
    - name: admin
      port: {{ .Values.admin.port }}
{{- end }}
