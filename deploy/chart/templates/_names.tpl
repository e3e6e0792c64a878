{{/* Always contains "tessera", by which the alerts know the scrape job. Short enough for what a
LeaderWorkerSet and its StatefulSets append. */}}
{{- define "tessera.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if gt (len $name) 30 -}}
{{- $name = printf "%s-%s" (trunc 23 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $is_enough := and (contains "tessera" $name) (regexMatch "^[a-z]" $name) -}}
{{- ternary $name (printf "tessera-%s" $name) $is_enough -}}
{{- end }}

{{/* A LeaderWorkerSet makes a Service of its own name, so that must differ from ours. */}}
{{- define "tessera.groupName" -}}
{{ include "tessera.name" . }}-group
{{- end }}

{{- define "tessera.secretName" -}}
{{ .Values.auth.existingSecret | default (include "tessera.name" .) }}
{{- end }}

{{- define "tessera.labels" -}}
app.kubernetes.io/name: tessera
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tessera.serverLabels" -}}
{{ include "tessera.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "tessera.metadata" -}}
name: {{ include "tessera.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tessera.labels" . | nindent 2 }}
{{- end }}
