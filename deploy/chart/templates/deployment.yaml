{{- if eq (int .Values.nodes) 1 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # For the old pod to drain, and the new one to load.
  progressDeadlineSeconds: {{ add .Values.drainSeconds 1800 }}
  strategy:
    rollingUpdate: {{ toJson .Values.rollout }}
  selector:
    matchLabels:
      {{- include "tessera.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tessera.serverLabels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "tessera.pod" . | nindent 6 }}
      containers:
        - {{ include "tessera.serverContainer" . | indent 10 | trim }}
{{- end }}
