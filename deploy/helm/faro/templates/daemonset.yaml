{{- $localDirs := required "set localDirs to the nodes' shuffle directories" (.Values.localDirs | default nil) }}
{{- $profile := printf "faro-%s-%s.json" .Release.Namespace .Release.Name }}
{{- $ownedDirs := list }}
{{- range $tenant := .Values.tenants }}
{{- if regexMatch "^(faro-app-|blockmgr-|faro-adopted$)" $tenant }}
{{- fail (printf "tenants cannot hold %s, since faro gives that name a meaning in localDirs" $tenant) }}
{{- end }}
{{- range $localDirs }}
{{- $ownedDirs = append $ownedDirs (printf "%s/%s" . $tenant | clean) }}
{{- end }}
{{- end }}
{{- $peerSecret := include "faro.peerSecret" . }}
{{- if has "faro-adopted" (.Values.tenants | default list) }}
{{- fail "a tenant cannot be named faro-adopted, which is where faro keeps other nodes' outputs" }}
{{- end }}
{{- range ternary $localDirs list (ne $peerSecret "") }}
{{- $ownedDirs = append $ownedDirs (printf "%s/faro-adopted" . | clean) }}
{{- end }}
{{- if eq (int .Values.port) (int .Values.admin.port) }}
{{- fail "port and admin.port must differ" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "faro.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "faro.selector" . | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
spec:
  selector:
    matchLabels:
      {{- include "faro.selector" . | nindent 6 }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  minReadySeconds: 10
  template:
    metadata:
      # Nothing here changes with the chart's version, which alone must not replace the pods.
      labels:
        {{- include "faro.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: faro
        {{- if $peerSecret }}
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
        {{- end }}
        {{- if ne .Values.admin.address "127.0.0.1" }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.admin.port | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The node's address outlasts the pod, and Spark records it with every map output.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The drain, and then the deadlines of the components that stop after it.
      terminationGracePeriodSeconds: {{ add .Values.graceSeconds 30 }}
      securityContext:
        runAsUser: {{ int64 .Values.runAsUser }}
        runAsGroup: {{ int64 .Values.runAsGroup }}
        seccompProfile:
          type: RuntimeDefault
      {{- include "faro.placement" . | nindent 6 }}
      initContainers:
        # The kubelet makes the state directory as root. Only faro's own files change owner, in
        # case stateDir names a directory that holds others.
        - name: prepare-node
          {{- include "faro.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              find /var/lib/faro -maxdepth 1 '(' -path /var/lib/faro -o -name 'state.*' ')' \
                -exec chown -h {{ int64 .Values.runAsUser }}:{{ int64 .Values.runAsGroup }} {} +
              for dir in "$@"; do
                mkdir -p -m 0700 "$dir"
                chown -h {{ int64 .Values.runAsUser }}:{{ int64 .Values.runAsGroup }} "$dir"
              done
              {{- if .Values.ioUring.enabled }}
              install -m 0644 /usr/share/faro/seccomp.json /seccomp/{{ $profile }}
              {{- end }}
          args: {{ prepend $ownedDirs "prepare-node" | toJson }}
          securityContext:
            {{- include "faro.confined" . | nindent 12 }}
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE]
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - name: state
              mountPath: /var/lib/faro
            {{- if $ownedDirs }}
            {{- range $index, $dir := $localDirs }}
            - name: local-dir-{{ $index }}
              mountPath: {{ $dir | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.ioUring.enabled }}
            - name: seccomp
              mountPath: /seccomp
            {{- end }}
      containers:
        - name: faro
          {{- include "faro.image" . | nindent 10 }}
          args:
            - serve
            - --port={{ .Values.port }}
            - --admin={{ .Values.admin.address }}:{{ .Values.admin.port }}
            - --state-dir=/var/lib/faro
            - --grace={{ int64 .Values.graceSeconds }}s
            {{- range $localDirs }}
            - {{ printf "--local-dir=%s" . | quote }}
            {{- end }}
            {{- if ne (toString .Values.leases) "false" }}
            - --leases
            {{- end }}
            {{- if .Values.admin.tokenSecret }}
            - --admin-token-file=/etc/faro/admin/token
            {{- end }}
            {{- if $peerSecret }}
            - --peer-secret-file=/etc/faro/peers/secret
            {{- end }}
            {{- if .Values.propertiesSecret }}
            - --properties-file=/etc/faro/properties/faro.conf
            {{- end }}
            {{- if and .Values.tenants (not (hasKey (.Values.sparkConf | default dict) "spark.authenticate")) }}
            - --conf=spark.authenticate=true
            {{- end }}
            {{- range $key, $value := .Values.sparkConf }}
            - {{ printf "--conf=%s=%s" $key (include "faro.text" $value) | quote }}
            {{- end }}
            {{- if .Values.sweeper.enabled }}
            - --live-apps=/etc/faro/sweeper/live-apps
            - --live-apps-max-age={{ .Values.sweeper.maxAge }}
            - --sweep-after={{ .Values.sweeper.after }}
            {{- if .Values.sweeper.dryRun }}
            - --sweep-dry-run
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - name: shuffle
              containerPort: {{ .Values.port }}
            - name: admin
              containerPort: {{ .Values.admin.port }}
          startupProbe:
            {{- include "faro.probe" "/readyz" | nindent 12 }}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            {{- include "faro.probe" "/readyz" | nindent 12 }}
            periodSeconds: 5
          # Slow to give up, since a restart costs jobs more than a slow answer does.
          livenessProbe:
            {{- include "faro.probe" "/healthz" | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          securityContext:
            {{- include "faro.confined" . | nindent 12 }}
            capabilities:
              drop: [ALL]
            {{- if .Values.ioUring.enabled }}
            seccompProfile:
              type: Localhost
              localhostProfile: {{ $profile }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - name: state
              mountPath: /var/lib/faro
            {{- range $index, $dir := $localDirs }}
            - name: local-dir-{{ $index }}
              mountPath: {{ $dir | quote }}
              mountPropagation: HostToContainer
            {{- end }}
            {{- if .Values.admin.tokenSecret }}
            - name: admin-token
              mountPath: /etc/faro/admin
            {{- end }}
            {{- if $peerSecret }}
            - name: peer-secret
              mountPath: /etc/faro/peers
            {{- end }}
            {{- if .Values.propertiesSecret }}
            - name: properties
              mountPath: /etc/faro/properties
            {{- end }}
            {{- if .Values.sweeper.enabled }}
            - name: sweeper
              mountPath: /etc/faro/sweeper
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          hostPath:
            path: {{ .Values.stateDir | quote }}
            type: DirectoryOrCreate
        {{- range $index, $dir := $localDirs }}
        - name: local-dir-{{ $index }}
          hostPath:
            path: {{ $dir | quote }}
            type: Directory
        {{- end }}
        {{- if .Values.ioUring.enabled }}
        - name: seccomp
          hostPath:
            path: {{ .Values.ioUring.kubeletSeccompDir | quote }}
            type: DirectoryOrCreate
        {{- end }}
        {{- with .Values.admin.tokenSecret }}
        - name: admin-token
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- with $peerSecret }}
        - name: peer-secret
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- with .Values.propertiesSecret }}
        - name: properties
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- if .Values.sweeper.enabled }}
        - name: sweeper
          configMap:
            name: {{ .Values.sweeper.configMap | quote }}
            # Without a list the sweeper does nothing, and faro still serves.
            optional: true
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
