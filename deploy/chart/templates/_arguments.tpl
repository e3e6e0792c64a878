{{/* The number of a server's workers. */}}
{{- define "tessera.ranks" -}}
{{- $ranks := max 1 .Values.gpus -}}
{{- if and .Values.parallel (kindIs "map" .Values.parallel) -}}
{{- $ranks = 1 -}}
{{- range .Values.parallel }}{{ $ranks = mul $ranks . }}{{ end -}}
{{- end -}}
{{- $ranks -}}
{{- end }}

{{/* A map of flags as items of `args`. */}}
{{- define "tessera.flags" -}}
{{- range $name, $given := . }}
{{- range $value := ternary $given (list $given) (kindIs "slice" $given) }}
{{- if kindIs "string" $value }}
{{- /* Kubernetes would expand $(NAME). */}}
- {{ printf "--%s=%s" $name $value | replace "$" "$$" | quote }}
{{- else if not (kindIs "bool" $value) }}
{{- /* Printed any other way, a million is 1e+06. */}}
- --{{ $name }}={{ toJson $value }}
{{- else if $value }}
- --{{ $name }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The default comes first. */}}
{{- define "tessera.modelArguments" -}}
{{- $models := compact (list .Values.model) }}
{{- range $name, $model := .Values.models }}
{{- $models = append $models (printf "%s=%s" $name $model) }}
{{- end }}
{{- include "tessera.flags" (dict "model" $models "model-dir" (.Values.modelDir | default false)) }}
{{- end }}

{{- define "tessera.serverArguments" -}}
- --listen=0.0.0.0:50051
- --http=0.0.0.0:8000
- --drain-timeout={{ int .Values.drainSeconds }}
- --device={{ if .Values.gpus }}cuda{{ else }}cpu{{ end }}
{{- if gt (int .Values.nodes) 1 }}
- --worker-listen=0.0.0.0:50052
- --worker-token-file=/etc/tessera/token/worker-token
{{- else if .Values.gpus }}
- --devices={{ until (int .Values.gpus) | join "," }}
{{- end }}
{{- if kindIs "string" .Values.parallel }}
- --parallel=auto
{{- else if .Values.parallel }}
{{- $modes := list }}
{{- range $mode, $count := .Values.parallel }}
{{- $modes = append $modes (printf "%s=%d" $mode (int $count)) }}
{{- end }}
- --parallel={{ join "," $modes }}
{{- end }}
{{- if kindIs "bool" .Values.elastic }}
- --elastic={{ .Values.elastic }}
{{- end }}
{{- if .Values.auth.allowUnauthenticated }}
- --allow-unauthenticated
{{- else }}
- --api-keys-file=/etc/tessera/keys/api-keys
{{- end }}
{{- if .Values.tls.existingSecret }}
- --tls-cert=/etc/tessera/tls/tls.crt
- --tls-key=/etc/tessera/tls/tls.key
{{- end }}
{{- include "tessera.modelArguments" . }}
{{- include "tessera.flags" .Values.flags }}
{{- end }}

{{/* Without --rank, the first is the number that ends the pod's name, times --workers. */}}
{{- define "tessera.workerArguments" -}}
- --coordinator=$(LWS_LEADER_ADDRESS):50052
- --worker-token-file=/etc/tessera/token/worker-token
- --workers={{ div (include "tessera.ranks" .) .Values.nodes }}
- --patience=1800
{{- if .Values.tls.existingSecret }}
- --tls-ca=/etc/tessera/authority/ca.crt
{{- end }}
{{- include "tessera.modelArguments" . }}
{{- include "tessera.flags" (pick .Values.flags "model-config" "vae" "refiner" "ip-adapter" "image-encoder" "lora-dir" "controlnet" "random-weights" "log-format") }}
{{- end }}
