# docs/operate/kubernetes.md explains these. An image without a tag gets the chart's appVersion.

imagePullPolicy: IfNotPresent
imagePullSecrets: []

credentials:
  # A Secret with authority.pem, ca.crt, admin.yaml and join.yaml. Without one, the chart makes its
  # own and keeps it. Needed where `helm template` renders the chart, as in Argo CD.
  existingSecret: ""

coordinator:
  image: muster-coordinator
  # More than one need `postgres`, and either `blobStore` or a volume that all of them can mount.
  replicas: 1
  postgres:
    # A Secret whose key `url` holds postgres://USER:PASSWORD@HOST/DATABASE.
    secret: ""
  blobStore:
    # Keeps jobs' files in s3://BUCKET/PREFIX.
    url: ""
    # A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any other AWS_* variables.
    secret: ""
  # With both `postgres` and `blobStore`, only an `existingClaim` is used.
  persistence:
    size: 100Gi
    storageClass: ""
    existingClaim: ""
  service:
    type: ClusterIP
    annotations: {}
  # Further names for its certificate, such as a load balancer's.
  advertise: []
  # Its config file: any flag, as in `node_timeout: 30s`, and queues.
  config: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  env: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# The agents, by pool. Each pool overrides what it likes of `poolDefaults`:
#   a100: {gpus: 8, nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}}
pools: {}

poolDefaults:
  image: muster-agent
  # A DaemonSet covers every machine that matches. A StatefulSet has `replicas`, or `autoscaling`.
  kind: DaemonSet
  replicas: 1
  # What each agent claims from the device plugin, and holds even while it is idle.
  gpus: 0
  gpuResource: nvidia.com/gpu
  # `user` runs each job under its user's account, which takes root in the container. `self` needs
  # no privilege, and confines jobs with Landlock; without that, a pod runs one user's at a time.
  runAs: user
  # The agent offers its limits to jobs.
  resources:
    requests: {cpu: 1, memory: 16Gi}
    limits: {memory: 16Gi}
  # The size of /dev/shm. What is used of it counts as memory, and the memory limit caps it.
  sharedMemory: 8Gi
  # How long a pod that is deleted has for its jobs to save and upload.
  drainSeconds: 600
  # Where jobs work and the cache lies, as in `hostPath: {path: /scratch}`. Default: an emptyDir.
  stateVolume: {}
  hostNetwork: false
  labels: {}  # For jobs' `resources.labels`.
  args: []
  env: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}
  priorityClassName: ""
  runtimeClassName: ""
  autoscaling:
    enabled: false
    minReplicas: 1  # 0 needs KEDA.
    maxReplicas: 10
    scaleDownSeconds: 600
    # With Prometheus's URL, KEDA scales the pool. Without, a HorizontalPodAutoscaler does, which
    # needs muster_pool_wanted_nodes as an external metric.
    prometheus: ""
    # What one agent will offer, as in an inventory, so that jobs wait for it and are not refused.
    node: {}

networkPolicy:
  enabled: true
  # Who, besides the agents, may reach the API, and who the dashboard and metrics. Each is a list of
  # NetworkPolicy peers; `[]` lets everyone. `kubectl port-forward` always works.
  clients: [{podSelector: {}}]
  viewers: [{podSelector: {}}]

# Holds each pod's token to changing that pod's marks. Installing it takes a cluster's admin.
admissionPolicy:
  enabled: true

serviceMonitor:
  enabled: false
  # A Secret whose key `token` holds a viewer's token.
  tokenSecret: ""
  interval: 15s
  labels: {}
