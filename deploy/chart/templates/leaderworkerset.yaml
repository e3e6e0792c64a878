{{- if gt (int .Values.nodes) 1 }}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: {{ include "tessera.groupName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tessera.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # The leader is not ready until the others have joined it.
  startupPolicy: LeaderCreated
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{ toJson .Values.rollout }}
  leaderWorkerTemplate:
    size: {{ int .Values.nodes }}
    # The server outlives a lost pod, and replays its requests when that is back.
    restartPolicy: None
    leaderTemplate:
      metadata:
        labels:
          {{- include "tessera.serverLabels" . | nindent 10 }}
        annotations: {{ toJson .Values.podAnnotations }}
      spec:
        {{- include "tessera.pod" . | nindent 8 }}
        # A sidecar is stopped last, so these workers serve until the server has drained.
        initContainers:
          - restartPolicy: Always
            {{- include "tessera.workerContainer" . | nindent 12 }}
              - --rank=0
        containers:
          - {{ include "tessera.serverContainer" . | indent 12 | trim }}
    workerTemplate:
      metadata:
        labels:
          {{- include "tessera.labels" . | nindent 10 }}
          app.kubernetes.io/component: workers
        annotations: {{ toJson .Values.podAnnotations }}
      spec:
        {{- include "tessera.pod" . | nindent 8 }}
        containers:
          - lifecycle:
              # Stay for as long as the server drains, if it is being stopped too.
              preStop:
                exec:
                  command:
                    - sh
                    - -c
                    - |
                      sleep 7
                      url=http{{ if .Values.tls.existingSecret }}s{{ end }}://$LWS_LEADER_ADDRESS:8000/readyz
                      while curl -sk --noproxy '*' -m 5 "$url" | grep -q stopping; do sleep 1; done
            {{- include "tessera.workerContainer" . | nindent 12 }}
---
# Traffic between ranks is not authenticated, so others may reach only the server's gRPC and HTTP ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tessera.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50051}, {port: 8000}]
    - from:
        - podSelector:
            matchLabels:
              {{- include "tessera.labels" . | nindent 14 }}
{{- end }}
