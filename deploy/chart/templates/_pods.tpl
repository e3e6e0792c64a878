{{/* A pod's spec, but for its containers. */}}
{{- define "tessera.pod" -}}
# For the preStop hook, the drain and the exit.
terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
# A Service named tessera would otherwise set TESSERA_ variables.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
volumes:
  - name: shm
    emptyDir: {medium: Memory, sizeLimit: {{ .Values.sharedMemory }}}
  - name: tmp
    emptyDir: {}
  - name: cache
    {{- .Values.cacheVolume | default (dict "emptyDir" dict) | toYaml | nindent 4 }}
  {{- with .Values.modelVolume }}
  - name: models
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if not .Values.auth.allowUnauthenticated }}
  - name: keys
    secret:
      secretName: {{ include "tessera.secretName" . | quote }}
      items: [{key: api-keys, path: api-keys}]
  {{- end }}
  {{- with .Values.tls.existingSecret }}
  - name: tls
    secret: {secretName: {{ quote . }}}
  {{- end }}
  {{- if gt (int .Values.nodes) 1 }}
  - name: token
    secret:
      secretName: {{ include "tessera.secretName" . | quote }}
      items: [{key: worker-token, path: worker-token}]
  {{- with .Values.tls.existingSecret }}
  - name: authority
    secret:
      secretName: {{ quote . }}
      items: [{key: ca.crt, path: ca.crt}]
  {{- end }}
  {{- end }}
{{- end }}

{{/* What every container has. Takes the root, and the names of the secret volumes that it reads. */}}
{{- define "tessera.container" -}}
{{- $values := (first .).Values -}}
image: "{{ $values.image.repository }}:{{ $values.image.tag | default (ternary "cpu" "cuda" (not $values.gpus)) }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- if $values.modelVolume }}
workingDir: /models
{{- end }}
env:
  # CUDA keeps compiled kernels there.
  - {name: HOME, value: /tmp}
  - {name: TESSERA_CACHE, value: /var/cache/tessera}
  - {name: HF_HUB_CACHE, value: /models}
  {{- range $values.env }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - {name: shm, mountPath: /dev/shm}
  - {name: tmp, mountPath: /tmp}
  - {name: cache, mountPath: /var/cache/tessera}
  {{- if $values.modelVolume }}
  - {name: models, mountPath: /models, readOnly: true}
  {{- end }}
  {{- range compact (rest .) }}
  - {name: {{ . }}, mountPath: /etc/tessera/{{ . }}, readOnly: true}
  {{- end }}
{{- end }}

{{/* Takes whether the container may lock memory. */}}
{{- define "tessera.securityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]{{ if . }}, add: [IPC_LOCK]{{ end }}}
{{- end }}

{{/* A quantity of memory, such as 64Gi, in bytes. */}}
{{- define "tessera.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[kKMGT]i?$" (toString .) -}}
{{- mulf (trimSuffix $unit (toString .)) (get $units $unit | default 1) | int64 -}}
{{- end }}

{{- define "tessera.resources" -}}
{{- $gpus := ternary dict (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) (not .Values.gpus) -}}
{{- with .Values.rdma.resource }}{{ $_ := set ($gpus.limits | default dict) . $.Values.rdma.count }}{{ end -}}
resources: {{ merge $gpus .Values.resources | toJson }}
{{- end }}

{{- define "tessera.serverContainer" -}}
{{- $spans_nodes := gt (int .Values.nodes) 1 -}}
{{- $tls := not (empty .Values.tls.existingSecret) -}}
{{- $scheme := ternary "HTTPS" "HTTP" $tls -}}
name: server
command: [tessera-server]
args:
  {{- include "tessera.serverArguments" . | nindent 2 }}
{{ include "tessera.container" (list . (ternary "" "keys" .Values.auth.allowUnauthenticated) (ternary "tls" "" $tls) (ternary "token" "" $spans_nodes)) }}
{{ include "tessera.securityContext" false }}
{{- if $spans_nodes }}
resources:
  requests: {cpu: 500m, memory: 256Mi}
{{- else }}
{{ include "tessera.resources" . }}
{{- end }}
ports:
  - {name: grpc, containerPort: 50051}
  - {name: http, containerPort: 8000}
# /healthz answers while the model loads and while the server replaces its workers.
startupProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 5
  timeoutSeconds: 5
lifecycle:
  # A draining server refuses requests, so the Service must stop sending them first.
  preStop:
    exec: {command: [sleep, "5"]}
{{- end }}

{{/* It has no probes, since the server watches each rank and has it replaced. Its `args` come
last, so that more may follow. */}}
{{- define "tessera.workerContainer" -}}
name: workers
{{ include "tessera.container" (list . "token" (ternary "" "authority" (empty .Values.tls.existingSecret))) }}
{{ include "tessera.resources" . }}
{{ include "tessera.securityContext" .Values.rdma.resource }}
{{- if .Values.rdma.resource }}
{{- $libraries := "/usr/local/nvidia/lib64" }}
{{- range .Values.env }}
{{- if eq .name "LD_LIBRARY_PATH" }}{{ $libraries = "$(LD_LIBRARY_PATH)" }}{{ end }}
{{- end }}
# Only a program with a file capability can keep IPC_LOCK, and the loader takes its library path.
command:
  - setpriv-ipc-lock
  - --inh-caps=+ipc_lock
  - --ambient-caps=+ipc_lock
  - env
  - LD_LIBRARY_PATH={{ $libraries }}
  - tessera-worker
{{- else }}
command: [tessera-worker]
{{- end }}
args:
  {{- include "tessera.workerArguments" . | nindent 2 }}
{{- end }}
