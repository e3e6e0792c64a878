{{- if .Values.autoscaling.enabled }}
{{- /* The job's name is the one that the Prometheus Operator gives a PodMonitor. */}}
{{- $job := printf "{job=\"%s/%s\"}" .Release.Namespace (include "tessera.name" .) }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    {{- if gt (int .Values.nodes) 1 }}
    apiVersion: leaderworkerset.x-k8s.io/v1
    kind: LeaderWorkerSet
    name: {{ include "tessera.groupName" . }}
    {{- else }}
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "tessera.name" . }}
    {{- end }}
  minReplicaCount: {{ int .Values.replicas }}
  maxReplicaCount: {{ int .Values.autoscaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A model takes minutes to load, so a server is not given up lightly.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ .Values.autoscaling.prometheusUrl | quote }}
        threshold: {{ int .Values.autoscaling.targetPictures | quote }}
        # Running images count too, or servers that just keep up would look idle.
        query: >-
          sum(avg_over_time(tessera_queued_images{{ $job }}[1m])
          + avg_over_time(tessera_running_images{{ $job }}[1m]))
{{- end }}
