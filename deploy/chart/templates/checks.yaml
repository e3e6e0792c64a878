{{- /* Refuses values that the schema admits one by one, but that cannot work together. */ -}}
{{- with .Values }}
{{- $nodes := int .nodes }}
{{- $gpus := int .gpus }}
{{- $ranks := int (include "tessera.ranks" $) }}
{{- $has_layout := and .parallel (kindIs "map" .parallel) }}

{{- if and (kindIs "string" .parallel) (ne (toString .parallel) "auto") }}
{{- fail (printf "parallel is %q, and must be auto or a map, as in {cfg: 2, patch: 4}" .parallel) }}
{{- end }}
{{- if and (gt $nodes 1) (not $has_layout) }}
{{- fail (printf "nodes is %d, so parallel must give a layout, as in {pipeline: %d}" $nodes (mul $nodes (max 1 $gpus))) }}
{{- end }}
{{- if and $gpus (ne $ranks (int (mul $nodes $gpus))) }}
{{- fail (printf "parallel needs %d GPUs, but nodes × gpus is %d × %d" $ranks $nodes $gpus) }}
{{- end }}
{{- if mod $ranks $nodes }}
{{- fail (printf "parallel has %d workers, which %d nodes cannot share equally" $ranks $nodes) }}
{{- end }}
{{- range $other := list "sequence" "tensor" }}
{{- if and $has_layout (gt (int $.Values.parallel.patch) 1) (gt (int (get $.Values.parallel $other)) 1) }}
{{- fail (printf "parallel has both patch and %s: choose one" $other) }}
{{- end }}
{{- end }}
{{- if hasKey (.resources.limits | default dict) "nvidia.com/gpu" }}
{{- fail "resources.limits names nvidia.com/gpu: set gpus instead" }}
{{- end }}
{{- if and .rdma.resource (or (eq $nodes 1) (not $gpus)) }}
{{- fail (printf "rdma.resource joins the GPUs of several nodes, but nodes is %d and gpus is %d" $nodes $gpus) }}
{{- end }}

{{- if and .model (not .modelVolume) }}
{{- fail (printf "model is %q, and the image neither holds nor downloads models: set modelVolume" .model) }}
{{- end }}
{{- if and .models (not .model) }}
{{- fail "models are served beside a default one: set model, which may be NAME=MODEL" }}
{{- end }}
{{- if and .modelDir (not .modelVolume) }}
{{- fail (printf "modelDir is %q, a folder on a volume: set modelVolume" .modelDir) }}
{{- end }}
{{- $cache := get .flags "model-cache" }}
{{- $limit := get (.resources.limits | default dict) "memory" }}
{{- if and $cache $limit }}
{{- $needed := addf (mulf $cache 1e9 (div $ranks $nodes)) (include "tessera.bytes" .sharedMemory) }}
{{- if ge $needed (float64 (include "tessera.bytes" $limit)) }}
{{- fail (printf "resources.limits.memory is %v, but flags.model-cache for each of a pod's %d workers and sharedMemory alone take %.1f GB" $limit (div $ranks $nodes) (divf $needed 1e9)) }}
{{- end }}
{{- end }}
{{- range $flag, $value := dict "model" "model" "model-dir" "modelDir" "elastic" "elastic" "parallel" "parallel" "device" "gpus" "devices" "gpus" "listen" "service" "http" "service" "worker-listen" "nodes" "worker-token-file" "auth" "api-keys-file" "auth" "allow-unauthenticated" "auth" "tls-cert" "tls" "tls-key" "tls" "drain-timeout" "drainSeconds" }}
{{- if hasKey $.Values.flags $flag }}
{{- fail (printf "flags.%s is set by the chart: use %s" $flag $value) }}
{{- end }}
{{- end }}
{{- if not (or .rollout.maxSurge .rollout.maxUnavailable) }}
{{- fail "rollout.maxSurge and rollout.maxUnavailable are both 0, so no upgrade could start" }}
{{- end }}

{{- if .autoscaling.enabled }}
{{- if not (and .monitoring.podMonitor .autoscaling.prometheusUrl) }}
{{- fail "autoscaling reads the queue from Prometheus: set monitoring.podMonitor and autoscaling.prometheusUrl" }}
{{- end }}
{{- if or (not .replicas) (gt (int .replicas) (int .autoscaling.maxReplicas)) }}
{{- fail (printf "replicas is %d, and must be from 1 (a server holds the queue) to autoscaling.maxReplicas (%d)" (int .replicas) (int .autoscaling.maxReplicas)) }}
{{- end }}
{{- end }}
{{- end }}
