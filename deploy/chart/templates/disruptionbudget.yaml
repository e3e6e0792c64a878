apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tessera.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tessera.serverLabels" . | nindent 6 }}
