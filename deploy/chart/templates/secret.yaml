{{- if not .Values.auth.existingSecret }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace (include "tessera.name" .)).data | default dict }}
{{- $key := randAlphaNum 32 | b64enc }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
data:
  api-keys: {{ get $earlier "api-keys" | default $key | quote }}
  metrics-key: {{ get $earlier "metrics-key" | default $key | quote }}
  worker-token: {{ get $earlier "worker-token" | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
