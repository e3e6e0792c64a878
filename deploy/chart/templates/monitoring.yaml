{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "tessera.serverLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      {{- if not .Values.auth.allowUnauthenticated }}
      authorization:
        credentials: {name: {{ include "tessera.secretName" . | quote }}, key: metrics-key}
      {{- end }}
      {{- with .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "tessera.name" $ }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  tessera.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
