# docs/kubernetes.md says how to use this chart.

# Required. The image that you built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: [] # such as [{name: registry}]

# Required. The content of offloader.yaml, without the folder of policies and the addresses to
# listen at, which the chart sets. It goes into a ConfigMap, so secrets are refused here.
config: {}

# The content of each policy, by its name. With none, runs offload nothing.
policies: {}

# Existing Secrets for every pod. `FOLDER: SECRET` makes each key of that Secret a file in
# /etc/offloader-secrets/FOLDER, which `config` can name.
secrets: {}

# For a file:// store, whose folder must be at or under mountPath.
storeVolume:
  # An existing PersistentVolumeClaim. Pods on several nodes need it to be ReadWriteMany.
  claimName: ""
  mountPath: /archive

run:
  enabled: true
  schedule: "*/5 * * * *"
  suspend: false
  # A run stops cleanly after this long, and is killed five minutes later.
  maxMinutes: 50
  extraArgs: [] # such as [--max-rate, 50MB/s]
  # Keep the limit above config.run.memory, which is 1GiB unless you set it.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}
  # Give it the rights of deploy/iam/writer.json.
  serviceAccount:
    create: true
    name: "" # The default ends in -run.
    annotations: {}
  # As `secrets` above, for these pods alone. A folder that is in both takes this Secret.
  secrets: {}
  # Existing Secrets whose keys become variables, such as AWS_SECRET_ACCESS_KEY.
  envFromSecrets: []
  # The rest are as in a pod.
  env: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

gateway:
  enabled: true
  replicas: 2
  # How many replicas a drain of nodes may stop at once.
  maxUnavailable: 1
  # Also serve Pulsar's admin API and HTTP lookups, on port 6680.
  adminApi: false
  # Also serve Kafka consumers, on port 9092.
  kafkaApi: false
  # Serve the bucket alone, with no broker. It needs config.gateway.token_file.
  coldOnly: false
  # Where pods have only IPv6 addresses, set "[::]".
  listenHost: 0.0.0.0
  service:
    # Any other type can be reached from outside the cluster.
    type: ClusterIP
    annotations: {}
    loadBalancerSourceRanges: []
  # For each of config.gateway.workers, allow a core, its cache and 350 MB.
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}
  # Give it the rights of deploy/iam/gateway.json.
  serviceAccount:
    create: true
    name: "" # The default ends in -gateway.
    annotations: {}
  # The rest are as under `run`.
  secrets: {}
  envFromSecrets: []
  env: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# The alerts, and a PodMonitor for the gateways. They need the Prometheus Operator.
monitoring:
  enabled: false
  # The rules cover every archive that Prometheus sees, so turn them off in a second release.
  alerts: true
  # The labels by which your Prometheus selects rules and monitors.
  labels: {}

# The arguments of the pod that `helm test` starts, which has the rights of a run.
command: [doctor]

# Where the platform assigns ids, as OpenShift does, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch # or every run would walk the whole of a store's volume
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
