image:
  # Where you pushed what docker/Dockerfile builds.
  repository: tessera
  # By default `cuda`, or `cpu` if `gpus` is 0.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A folder or file on modelVolume, or ORG/NAME if that is a Hugging Face cache. By default, the
# built-in model. NAME=MODEL gives it a name.
model: ""
# Further ones that requests may name, such as {klein: black-forest-labs/FLUX.2-klein-4B}.
models: {}
# A folder of further ones on modelVolume, which may grow while the servers run.
modelDir: ""
# Any source of a volume, such as {persistentVolumeClaim: {claimName: models}}. It is mounted
# read-only in every pod, and paths in the values above and in `flags` start from its root.
modelVolume: {}
# Where workers keep which kernels are fastest on their card: any source of a volume that user 10001
# can write in every pod. By default an emptyDir, so that each new pod times them again.
cacheVolume: {}

# Servers, each with its own queue and `nodes` pods.
replicas: 1
# Pods of one server. More than 1 needs the LeaderWorkerSet controller.
nodes: 1
# GPUs of each pod. With 0 the workers run on CPUs: set flags.threads to a worker's share of them.
gpus: 1
# InfiniBand or RoCE between a server's pods, which otherwise use TCP.
rdma:
  # What your RDMA device plugin offers, such as rdma/hca_shared_devices_a. Containers that run
  # workers then get it and the capability IPC_LOCK, which Pod Security's baseline level forbids.
  resource: ""
  # Of each pod.
  count: 1
# How a server's workers share the model, such as {cfg: 2, patch: 4}; the product is nodes × gpus.
# On one node it may be left out, or be `auto`.
parallel: null
# Whether a server's GPUs regroup with the load. By default they do unless `parallel` is a map.
elastic: null
# Further flags of tessera-server, such as {max-batch: 8, lora-dir: loras, shard-weights: true}.
flags:
  log-format: json
# Further variables, as a container lists them, such as NCCL_SOCKET_IFNAME.
env: []

auth:
  # A Secret with `api-keys` (one to a line), `metrics-key` (one of those, if monitoring.podMonitor)
  # and `worker-token` (if nodes > 1). By default the chart makes one, and keeps it over upgrades.
  existingSecret: ""
  # Serve whoever reaches the Service.
  allowUnauthenticated: false

tls:
  # A Secret with `tls.crt`, `tls.key` and, for workers on other nodes and Prometheus, `ca.crt`.
  existingSecret: ""

service:
  type: ClusterIP
  annotations: {}

# The size of /dev/shm, through which NCCL joins a pod's GPUs. What is used counts as pod memory.
sharedMemory: 2Gi
# How long a stopping server may take over its open requests.
drainSeconds: 600
# A surge keeps a lone server available during an upgrade, but needs spare GPUs.
rollout:
  maxSurge: 0
  maxUnavailable: 1

monitoring:
  # These two need the Prometheus Operator. The alerts and the dashboard cover every release, so
  # turn them on in one.
  podMonitor: false
  alerts: false
  # A ConfigMap for the sidecar of Grafana's chart.
  dashboard: false
  # By which your Prometheus selects monitors and rules.
  labels: {}

# Needs KEDA and monitoring.podMonitor. `replicas` is then the least.
autoscaling:
  enabled: false
  maxReplicas: 4
  # Images for each server, waiting or being made. Past its slots, the rest are its queue.
  targetPictures: 8
  prometheusUrl: ""

# Of each container that runs workers. The GPUs and rdma.resource are added to the limits.
# With several models, set limits.memory: the workers keep models in half of it, and otherwise in
# half of the node's. flags.model-cache, in GB for each worker, takes the place of that half.
resources: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
