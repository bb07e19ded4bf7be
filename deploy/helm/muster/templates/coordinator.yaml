{{- $name := include "muster.name" . }}
{{- $own := .Values.coordinator }}
{{- $labelled := list . "coordinator" }}
{{- $hasStandbys := gt (int $own.replicas) 1 }}
{{- if and $hasStandbys (not $own.postgres.secret) }}
{{- fail "several coordinators need PostgreSQL; set coordinator.postgres.secret" }}
{{- end }}
{{- $needsVolume := not (and $own.postgres.secret $own.blobStore.url) }}
{{- $config := deepCopy $own.config }}
{{- range $poolName, $pool := include "muster.pools" . | fromYaml }}
{{- if $pool.autoscaling.enabled }}
{{- $described := merge (dict "max_nodes" $pool.autoscaling.maxReplicas) $pool.autoscaling.node }}
{{- if $pool.labels }}{{ $described = merge $described (dict "labels" $pool.labels) }}{{ end }}
{{- $config = merge $config (dict "pools" (dict $poolName $described)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "muster.labels" $labelled | nindent 4 }}
data:
  coordinator.yaml: {{ toYaml $config | quote }}
{{- if and $needsVolume (not $own.persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "muster.labels" $labelled | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ ternary "ReadWriteMany" "ReadWriteOnce" (ne $own.postgres.secret "") }}]
  {{- with $own.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $own.persistence.size | quote }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "muster.labels" $labelled | nindent 4 }}
  annotations: {{ toJson $own.service.annotations }}
spec:
  type: {{ $own.service.type }}
  selector:
    {{- include "muster.selector" $labelled | nindent 4 }}
    {{- if $hasStandbys }}
    # A standby is ready, so that updates roll on, but only the leader listens.
    muster/state: leading
    {{- end }}
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
    - {name: https, port: 7421, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-coordinator
  labels: {{- include "muster.labels" $labelled | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "muster.selector" $labelled | nindent 6 }}
  template:
    metadata:
      labels: {{- include "muster.labels" $labelled | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: coordinator
        # Not every setting takes effect without a restart, and a restart costs no job.
        muster/config: {{ toYaml $config | sha256sum | quote }}
    spec:
      {{- include "muster.pod" (list . $own) | nindent 6 }}
      securityContext:
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "muster.selector" $labelled | nindent 14 }}
      containers:
        - name: coordinator
          {{- include "muster.image" (list . $own.image) | nindent 10 }}
          args:
            - --config=/etc/muster/config/coordinator.yaml
            - --credentials=/etc/muster/credentials
            - --status-file=/run/muster/status
            - --http=0.0.0.0:7421
            {{- with $own.blobStore.url }}
            - {{ printf "--blob-store=%s" . | quote }}
            {{- end }}
            {{- range prepend $own.advertise (include "muster.host" .) }}
            - {{ printf "--advertise=%s" . | quote }}
            {{- end }}
          {{- with $own.blobStore.secret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          env:
            # For `kubectl exec ... -- muster`.
            - {name: MUSTER_CONFIG, value: /etc/muster/credentials/admin.yaml}
            {{- with $own.postgres.secret }}
            - name: MUSTER_COORDINATOR_STORE
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
            {{- end }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: https, containerPort: 7421}
          {{- include "muster.probes" "leading|standby" | nindent 10 }}
          securityContext: {{- include "muster.unprivileged" . | nindent 12 }}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: config, mountPath: /etc/muster/config, readOnly: true}
            - {name: credentials, mountPath: /etc/muster/credentials, readOnly: true}
            - {name: status, mountPath: /run/muster}
            - {name: tmp, mountPath: /tmp}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- if $hasStandbys }}
        {{- include "muster.marker" (list . $own.image) | nindent 8 }}
        {{- end }}
      volumes:
        - name: state
          {{- if or $needsVolume $own.persistence.existingClaim }}
          persistentVolumeClaim: {claimName: {{ $own.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: config
          configMap: {name: {{ $name }}}
        - name: credentials
          secret: {secretName: {{ include "muster.secret" . | quote }}, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
        {{- include "muster.markerVolumes" . | nindent 8 }}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if $hasStandbys }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-coordinator
  labels: {{- include "muster.labels" $labelled | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "muster.selector" $labelled | nindent 6 }}
{{- end }}
