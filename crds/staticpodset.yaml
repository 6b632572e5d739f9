# Generated from src/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: staticpodsets.staticpod.dev
spec:
  group: staticpod.dev
  names:
    kind: StaticPodSet
    plural: staticpodsets
    shortNames:
    - sps
    singular: staticpodset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.latestAvailableRevision
      name: Latest
      type: integer
    - jsonPath: .status.stableRevision
      name: Stable
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.managementState
      name: State
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="NodeInstallerProgressing")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Runs one static pod, named after the set, on every selected node. Creating one
          is root access to those nodes.
        properties:
          spec:
            description: The static pod to run, where to run it, and how to roll changes out.
            properties:
              adoption:
                default: IfIdentical
                description: |-
                  What to do about a manifest that is on a node before the set is. `IfIdentical` takes it over, with no
                  restart, only if it runs the same pod. Replace also swaps one that differs, and falls back to it.
                  An overlay needs neither.
                enum:
                - IfIdentical
                - Replace
                type: string
              certificates:
                description: When the certificates that the pod uses are renewed, and what follows.
                properties:
                  renewBefore:
                    description: >-
                      Renews kubeadm's certificates this long before they expire, such as `720h`. By
                      default only `certs renew` does.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                    type: string
                  renewalRequested:
                    description: >-
                      Renews them on each node that has not done so since this time. `certs renew`
                      sets it.
                    format: date-time
                    nullable: true
                    type: string
                  restart:
                    default: true
                    description: |-
                      Whether a pod is restarted, within the budget, when someone else renews a certificate on its node. Make it false
                      for a pod that reloads them.
                    type: boolean
                type: object
              deletionGate:
                description: |-
                  Holds the deletion of a member's Machine, by a pre-drain hook, until the set keeps its budget without that
                  node and any replacement runs the pod. Needs `manifests/machines`.
                type: boolean
              drift:
                default: Report
                description: |-
                  What to do when someone changes the set's files on a node. Report says so, and never overwrites a changed
                  manifest. Repair puts the set's back, within the budget. Neither undoes what kubeadm writes.
                enum:
                - Report
                - Repair
                type: string
              ejectTo:
                description: |-
                  A directory on the nodes that gets the pod's files for good, so that the pod no longer needs the operator.
                  Removed then leaves the pods running. `eject` sets both.
                maxLength: 256
                type: string
                x-kubernetes-validations:
                - message: must be an absolute path below /, without '.', '..' or ':'
                  rule: >-
                    self.matches('^(/[^/:]+)+/?$') && !(self + '/').contains('/../') && !(self +
                    '/').contains('/./')
              etcd:
                description: |-
                  For a pod that is a member of an etcd, which the nodes find out by themselves. Protect keeps its quorum, saves a
                  snapshot before its image changes and refuses a downgrade. Ignore treats it as any other pod.
                enum:
                - Protect
                - Ignore
                type: string
              expand:
                description: The volumes in whose text files `${{ … }}` is expanded too.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              fallback:
                default:
                  policy: Automatic
                  restartKubelet: true
                description: What a node does when a new revision does not become healthy.
                properties:
                  policy:
                    default: Automatic
                    description: |-
                      Automatic restores the last pod that was healthy. Never marks a one-way change, such as a new storage
                      format: no node falls back past a revision made under it.
                    enum:
                    - Automatic
                    - Never
                    type: string
                  restartKubelet:
                    default: true
                    description: |-
                      Whether a node may restart its kubelet to finish a fallback. That is needed, and done, only when the
                      kubelet started during the change and does not act on the restored manifest.
                    type: boolean
                type: object
              forceRedeploymentReason:
                default: ""
                description: Changing this makes a new revision, and so restarts the pod on every node.
                maxLength: 1024
                type: string
              guard:
                default:
                  enabled: true
                description: Guard pods, which let a PodDisruptionBudget protect the static pods from drains.
                properties:
                  enabled:
                    default: true
                    description: >-
                      Whether to run guards. Without them drains ignore the set, and readiness comes
                      from the mirror pods.
                    type: boolean
                type: object
              inputs:
                description: >-
                  Values and files that are observed in other objects. A change in one makes a
                  revision.
                items:
                  description: >-
                    A value, or a copy of a ConfigMap or Secret, that follows another object of the
                    cluster.
                  properties:
                    copy:
                      description: A ConfigMap or Secret of any namespace, to be used in volumes.
                      nullable: true
                      properties:
                        keys:
                          description: The keys to copy, each of which must exist. When unset, all are copied.
                          items:
                            type: string
                          type: array
                        kind:
                          description: ConfigMap or Secret.
                          enum:
                          - ConfigMap
                          - Secret
                          type: string
                        name:
                          description: Its name there.
                          maxLength: 253
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:@]*$
                          type: string
                        namespace:
                          description: The namespace that holds it.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - kind
                      - name
                      - namespace
                      type: object
                    default:
                      description: The value while the object lacks the field, or has yet to be created.
                      x-kubernetes-preserve-unknown-fields: true
                    field:
                      description: |-
                        A JSON pointer into the object, such as `/spec/logLevel`; write `~1` for a `/` in a key. A string is inserted
                        as it is, anything else as JSON. A Secret's data is decoded, and can go only into a file.
                      maxLength: 1024
                      nullable: true
                      pattern: ^(/([^~]|~[01])*)$
                      type: string
                    name:
                      description: |-
                        With `object`, the NAME of `${{ vars.NAME }}`. With `copy`, the name by which volumes refer to the copy; it
                        hides any ConfigMap or Secret of that name in the template's namespace.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*$
                      type: string
                    object:
                      description: >-
                        The object to take a value from. It may be of any kind, also one that the
                        cluster does not serve yet.
                      nullable: true
                      properties:
                        apiVersion:
                          description: Such as `v1` or `config.openshift.io/v1`.
                          maxLength: 317
                          pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$
                          type: string
                        kind:
                          description: Such as `ConfigMap`.
                          maxLength: 63
                          pattern: ^[A-Za-z][-A-Za-z0-9]*$
                          type: string
                        name:
                          description: The object's name.
                          maxLength: 253
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:@]*$
                          type: string
                        namespace:
                          description: Left out for a cluster-scoped kind.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give either object or copy
                    rule: has(self.object) != has(self.copy)
                  - message: object needs field, and copy takes none
                    rule: has(self.object) == has(self.field)
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              liveVolumes:
                description: >-
                  The volumes that are kept current on the nodes with no revision and no restart,
                  such as certificates.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              managementState:
                default: Managed
                description: |-
                  Managed keeps the nodes up to date. Unmanaged touches no node. Removed takes the pods and their files off;
                  for an overlay, it puts the owner's manifests back.
                enum:
                - Managed
                - Unmanaged
                - Removed
                type: string
              mergedManifests:
                description: |-
                  Changed manifests whose changes the template now has, so that they may be replaced. `adopt --merge` fills
                  this in.
                items:
                  description: Identifies content.
                  type: string
                type: array
              nodeSelector:
                default:
                  matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
                description: >-
                  The nodes that run the pod. A node that stops matching keeps its pod, and is
                  listed in `status.formerMembers`.
                properties:
                  matchExpressions:
                    description: Further requirements, all of which a node must meet.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          pattern: ^([a-z\d]+((\.|-+)[a-z\d]+)*/)?[^\W_]([-.\w]{0,61}[^\W_])?$
                          type: string
                        operator:
                          description: How the label is compared with `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                    x-kubernetes-validations:
                    - message: "a label value cannot have a comma; give each value as an item of its own in matchExpressions, as in values: [a, b]"
                      optionalOldSelf: true
                      rule: >-
                        (oldSelf.hasValue() && oldSelf.value() == self) || self.all(term,
                        !has(term.values) || size(term.values) == 0 || !term.values[0].contains(',')) // This operator
                        needs Kubernetes 1.30 or later.
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a node must have, with these values.
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        a key is not a label key; write up to 63 letters, digits, '-', '_' and '.',
                        with a letter or digit at each end, after an optional prefix such as example.com/
                      optionalOldSelf: true
                      rule: >-
                        (oldSelf.hasValue() && oldSelf.value() == self) || self.all(key,
                        key.matches(r'^([a-z\d]+((\.|-+)[a-z\d]+)*/)?[^\W_]([-.\w]{0,61}[^\W_])?$')) // This operator
                        needs Kubernetes 1.30 or later.
                type: object
                x-kubernetes-map-type: atomic
              operatorLogLevel:
                default: Normal
                description: How much the operator logs about this set.
                enum:
                - Normal
                - Debug
                - Trace
                - TraceAll
                type: string
              overlay:
                description: |-
                  Changes to the manifest that each node already has for the pod of the set's name, such as kubeadm's. They are
                  made again whenever its owner writes it anew. Strings may use `${{ … }}`, as in `template`.
                nullable: true
                properties:
                  addToFlags:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: |-
                      Items to add to flags that hold a comma-separated list, keeping the owner's. An item `KEY=VALUE` replaces the
                      owner's item of that key.
                    type: object
                  env:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: >-
                      Environment variables to set, by name. A value is a string, a number or a
                      boolean.
                    type: object
                  flags:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: |-
                      Flags to set, by name without the dashes. A value is a string, a number or a boolean, or a list of them for a
                      flag that is repeated.
                    type: object
                  mounts:
                    additionalProperties:
                      description: "Where a mount's files come from: one of `configMap`, `secret` and `hostPath`."
                      properties:
                        configMap:
                          description: A ConfigMap, with a file for each key. Editing it is a rollout.
                          nullable: true
                          type: string
                        hostPath:
                          description: A file or directory of the node. A missing one is made as a directory.
                          nullable: true
                          type: string
                        readOnly:
                          description: Whether a `hostPath` is read-only. The other two always are.
                          type: boolean
                        secret:
                          description: A Secret, with a file for each key. Editing it is a rollout.
                          nullable: true
                          type: string
                      type: object
                    description: >-
                      What to mount, by its path in the container. `spec.expand` and
                      `spec.liveVolumes` name a mount by that path.
                    type: object
                  namespace:
                    description: |-
                      Holds the pod, the ConfigMaps and Secrets that it names, and the set's own objects; kube-system if left out.
                      Cannot be changed.
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  patch:
                    description: >-
                      A strategic-merge patch of the pod for everything else, as `kubectl patch`
                      takes. It is applied first.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  removeFlags:
                    description: Flags of the owner's to leave out.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: set
                type: object
              overrides:
                description: >-
                  Variables, flags and patches for some of the nodes. All that apply to a node
                  are used, in order.
                items:
                  description: >-
                    Variables, flags and a patch for some of the nodes, which are chosen by name or
                    by label.
                  properties:
                    flags:
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      description: >-
                        Flags to set on those nodes, as in `spec.overlay.flags`. The pod's other flags
                        still follow the set.
                      type: object
                    nodeSelector:
                      description: The nodes that this applies to, by label.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Further requirements, all of which a node must meet.
                          items:
                            properties:
                              key:
                                description: The label's name.
                                maxLength: 317
                                pattern: ^([a-z\d]+((\.|-+)[a-z\d]+)*/)?[^\W_]([-.\w]{0,61}[^\W_])?$
                                type: string
                              operator:
                                description: How the label is compared with `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that a node must have, with these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    nodes:
                      description: The nodes that this applies to, by name.
                      items:
                        description: The name of a Node.
                        type: string
                      type: array
                    patch:
                      description: A strategic-merge patch of the pod, as `kubectl patch` takes.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    removeFlags:
                      description: Flags to leave out on those nodes.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                    vars:
                      additionalProperties:
                        type: string
                      description: Values for `${{ vars.NAME }}` on those nodes.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: give either nodes or nodeSelector
                    rule: has(self.nodes) != has(self.nodeSelector)
                maxItems: 1000
                type: array
              paths:
                default:
                  manifestDir: /etc/kubernetes/manifests
                  resourceDir: /etc/kubernetes/static-pod-resources
                description: Where things are on the nodes. The directories cannot be changed.
                properties:
                  manifestDir:
                    default: /etc/kubernetes/manifests
                    description: |-
                      The kubelet's `staticPodPath`. The pod's file is `<manifestDir>/<name>.yaml`. On a node of k3s or RKE2, the
                      default stands for that distribution's directory.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path below /, without '.', '..' or ':'
                      rule: >-
                        self.matches('^(/[^/:]+)+/?$') && !(self + '/').contains('/../') && !(self +
                        '/').contains('/./')
                  resourceDir:
                    default: /etc/kubernetes/static-pod-resources
                    description: Holds `<name>/`, with the files of each revision and the node's state.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path below /, without '.', '..' or ':'
                      rule: >-
                        self.matches('^(/[^/:]+)+/?$') && !(self + '/').contains('/../') && !(self +
                        '/').contains('/./')
                  runtimeSocket:
                    description: >-
                      A socket to try besides the usual ones and the kubelet's. The runtime that runs
                      the operator's own pod is used.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path below /, without '.', '..' or ':'
                      rule: >-
                        self.matches('^(/[^/:]+)+/?$') && !(self + '/').contains('/../') && !(self +
                        '/').contains('/./')
                type: object
                x-kubernetes-validations:
                - message: >-
                    manifestDir and resourceDir cannot be changed; delete the set, which leaves its
                    pods running, and create it anew
                  rule: >-
                    self.manifestDir == oldSelf.manifestDir && self.resourceDir ==
                    oldSelf.resourceDir
                - message: resourceDir must be outside manifestDir, which the kubelet reads
                  rule: "!(self.resourceDir + '/').startsWith(self.manifestDir + (self.manifestDir.endsWith('/') ? '' : '/'))"
              removeFrom:
                description: >-
                  Takes the pod and its files off these nodes, once they no longer match
                  `nodeSelector`. Not for an overlay.
                items:
                  description: The name of a Node.
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                type: array
                x-kubernetes-list-type: set
              revisionHistoryLimit:
                default: 5
                description: >-
                  How many of the newest revisions to keep, in the API and on each node. Those in
                  use are always kept.
                format: int32
                maximum: 100.0
                minimum: 1.0
                type: integer
              rollout:
                default:
                  deadlineSeconds: 300
                  maxUnavailable: 1
                  minReadySeconds: 5
                  paused: false
                  standIn: true
                description: How a new revision moves across the nodes.
                properties:
                  after:
                    description: A new revision waits until these sets have finished their latest.
                    items:
                      maxLength: 48
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  canary:
                    description: >-
                      Each new revision goes to these nodes, and to no other until it is promoted. A
                      first install goes everywhere.
                    items:
                      description: The name of a Node.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    type: array
                    x-kubernetes-list-type: set
                  checks:
                    description: >-
                      Jobs that run for each node, in the pod's namespace, before and after it takes
                      new content.
                    properties:
                      after:
                        description: |-
                          Runs when a node's new pod is healthy. If it fails, the revision halts and the node falls back. Written as
                          `before` is.
                        properties:
                          metadata:
                            description: The Job's labels and annotations.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          spec:
                            description: A Job's spec; see `kubectl explain job.spec`.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - spec
                        type: object
                      before:
                        description: |-
                          Runs when a node's turn has come, unless its pod is broken. While it fails, the node waits and it is run again.
                          Written as the `jobTemplate` of a `CronJob`. Its containers get `NODE_NAME`, and strings may use `${{ … }}`.
                        properties:
                          metadata:
                            description: The Job's labels and annotations.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          spec:
                            description: A Job's spec; see `kubectl explain job.spec`.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - spec
                        type: object
                    type: object
                  deadlineSeconds:
                    default: 300
                    description: >-
                      How long a new pod has to become healthy. Counted from the swap; the old pod's
                      grace period is added.
                    format: int32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  group:
                    description: |-
                      Sets with the same group roll one set at a time. So do etcd, kube-apiserver, kube-controller-manager and
                      kube-scheduler in kube-system, unless they name different groups.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    type: string
                  immediateRevision:
                    description: The revision that waits for no window. `promote --now` sets it.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxUnavailable:
                    default: 1
                    description: |-
                      How many nodes may be without a ready pod, for any reason, before rollouts and drains wait: a number, or a
                      percentage of the members (rounded down, at least 1).
                    maxLength: 16
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 1 up, or a percentage from 1% to 100%
                      rule: "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')"
                  maxUpdated:
                    description: At most this many nodes get the latest revision.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  minAvailable:
                    description: |-
                      No healthy pod is stopped if fewer than this many would remain, however many members there are. Set it to
                      the quorum of a store other than etcd, whose own member list is used.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  minReadySeconds:
                    default: 5
                    description: How long a new pod must stay healthy before its node counts as done.
                    format: int32
                    maximum: 86400.0
                    minimum: 0.0
                    type: integer
                  paused:
                    default: false
                    description: Start no further node. One that is being updated finishes.
                    type: boolean
                  pinnedRevision:
                    description: "Roll back: run this revision's content, whatever the template and its inputs say."
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  promotedRevision:
                    description: The revision that may go beyond the canary. `promote` sets it.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  skipNodes:
                    description: Nodes that are not updated. They still count in the budget.
                    items:
                      description: The name of a Node.
                      type: string
                    type: array
                    x-kubernetes-list-type: set
                  standIn:
                    default: true
                    description: |-
                      For kube-apiserver, kube-controller-manager and kube-scheduler: a new revision must first run beside the old
                      pod, and a second API server takes the node's connections during the swap. False turns off both.
                    type: boolean
                  windows:
                    description: >-
                      A healthy pod is stopped only while one of these is open. Fallbacks, first
                      installs and repairs never wait.
                    items:
                      description: A time that comes round every day, or on some days of each week.
                      properties:
                        days:
                          description: The days on which it opens. By default, every day.
                          items:
                            description: A day of the week.
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          type: array
                          x-kubernetes-list-type: set
                        duration:
                          description: >-
                            How long it stays open, such as `3h` or `1h30m`, up to a week. A change of the
                            clocks does not alter that.
                          maxLength: 32
                          minLength: 2
                          pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                          type: string
                        start:
                          description: When it opens, by the local clock, such as `02:00`.
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          default: UTC
                          description: A name from the IANA database, such as `Europe/Berlin`.
                          maxLength: 64
                          type: string
                      required:
                      - duration
                      - start
                      type: object
                    maxItems: 32
                    type: array
                type: object
                x-kubernetes-validations:
                - message: deadlineSeconds must be greater than minReadySeconds
                  rule: self.minReadySeconds < self.deadlineSeconds
              template:
                description: |-
                  The whole pod, written as for a Deployment; give this or `overlay`. ConfigMap, Secret and projected volumes become directories on the
                  node and are part of the revision. Strings may use `${{ node.name }}`, `${{ node.ip }}`,
                  `${{ node.labels['k'] }}`, `${{ node.annotations['k'] }}` and `${{ vars.NAME }}`;
                  write `$${{` for a literal `${{`.
                properties:
                  metadata:
                    default:
                      namespace: kube-system
                    description: The pod's namespace, labels and annotations.
                    properties:
                      namespace:
                        default: kube-system
                        description: >-
                          Holds the pod, the ConfigMaps and Secrets that it names, and the set's own
                          objects. Cannot be changed.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            the namespace cannot be changed; what runs in another namespace is another pod,
                            so create that under another name
                          rule: self == oldSelf
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: A pod spec; see `kubectl explain pod.spec`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              vars:
                additionalProperties:
                  type: string
                description: Values for `${{ vars.NAME }}`, on the nodes where no override gives one.
                type: object
            type: object
            x-kubernetes-validations:
            - message: give either template or overlay
              rule: has(self.template) != has(self.overlay)
            - message: >-
                removeFrom needs a template; an overlay's pod is its owner's to take off, as
                with `kubeadm reset`
              rule: "!has(self.overlay) || !has(self.removeFrom) || size(self.removeFrom) == 0"
            - message: to call an ejection off, set managementState to Managed as you unset ejectTo
              rule: "!has(oldSelf.ejectTo) || has(self.ejectTo) || self.managementState != 'Removed'"
            - message: >-
                the namespace cannot be changed; what runs in another namespace is another pod,
                so create that under another name
              rule: "!(has(self.overlay) || has(oldSelf.overlay)) || (!has(self.overlay) ? self.template.metadata.__namespace__ : has(self.overlay.__namespace__) ? self.overlay.__namespace__ : 'kube-system') == (!has(oldSelf.overlay) ? oldSelf.template.metadata.__namespace__ : has(oldSelf.overlay.__namespace__) ? oldSelf.overlay.__namespace__ : 'kube-system')"
          status:
            default:
              observedGeneration: -1
            description: What each node runs, and how the rollout is going.
            nullable: true
            properties:
              awaited:
                description: The sets in `spec.rollout.after` that a new revision has to wait for.
                nullable: true
                properties:
                  reason:
                    description: |-
                      `Unfinished`: they have yet to finish their latest revision. `Missing`: they do not exist, or are `Removed`.
                      `Cycle`: each waits for the next.
                    enum:
                    - Unfinished
                    - Missing
                    - Cycle
                    type: string
                  sets:
                    description: Their names.
                    items:
                      type: string
                    type: array
                required:
                - reason
                - sets
                type: object
                x-kubernetes-map-type: atomic
              blocked:
                description: >-
                  Whether something keeps that spec from becoming a revision, or from reaching a
                  node. See Degraded.
                type: boolean
              carriedRevision:
                description: "For a pod of kubeadm's: the stable revision, once kubeadm's configuration has all of it that it can carry."
                format: int32
                nullable: true
                type: integer
              conditions:
                description: >-
                  Ready, Reconciling and Stalled; Available, Progressing, Degraded and
                  Upgradeable; and the finer ones that they sum up.
                items:
                  description: One aspect of an object's state, with the reason for it.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              etcd:
                description: "If the pods are members of an etcd: how many it has. Rollouts, drains and the deletion gate keep their quorum."
                nullable: true
                properties:
                  leader:
                    description: The node whose member led when it was last asked. It is updated last.
                    nullable: true
                    type: string
                  outside:
                    default: 0
                    description: >-
                      How many more of them were serving than the set has nodes, and so run somewhere
                      else.
                    format: int32
                    minimum: 0.0
                    type: integer
                  since:
                    description: When either number last changed.
                    format: date-time
                    type: string
                  voters:
                    description: How many members vote. Learners do not.
                    format: int32
                    minimum: 0.0
                    type: integer
                required:
                - since
                - voters
                type: object
                x-kubernetes-map-type: atomic
              formerMembers:
                description: >-
                  The nodes that no longer match the selector, and still have the pod.
                  `spec.removeFrom` takes it off.
                items:
                  description: >-
                    A node that no longer matches the selector, and still has the set's pod or
                    files.
                  properties:
                    nodeName:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: The Node's UID.
                      type: string
                    removal:
                      description: How far `spec.removeFrom` has come with it.
                      nullable: true
                      properties:
                        done:
                          description: The node has confirmed it. The entry stays until the mirror pod has gone too.
                          type: boolean
                        failure:
                          description: Why the last try failed.
                          nullable: true
                          type: string
                        id:
                          description: Ends the name of the pod that does the current step. Absent between tries.
                          nullable: true
                          type: string
                        time:
                          description: When the last step began or ended.
                          format: date-time
                          type: string
                        token:
                          description: Minted by the node in the first step, and quoted in the second.
                          nullable: true
                          type: string
                      required:
                      - time
                      type: object
                    revision:
                      description: What it ran when it left, if that is known.
                      format: int32
                      nullable: true
                      type: integer
                  required:
                  - nodeName
                  - nodeUID
                  type: object
                type: array
              haltedRevision:
                description: The latest revision, if it failed on a node. It goes to no further node.
                format: int32
                nullable: true
                type: integer
              history:
                description: >-
                  How the rollouts of the kept revisions ended. One that was superseded first has
                  no record.
                items:
                  description: How the rollout of one revision ended.
                  properties:
                    message:
                      description: Where and why it failed.
                      type: string
                    outcome:
                      description: "Completed: it became the stable revision. Failed: it did not become healthy."
                      enum:
                      - Completed
                      - Failed
                      type: string
                    revision:
                      description: The revision that was rolled out.
                      format: int32
                      type: integer
                    time:
                      description: When that was recorded.
                      format: date-time
                      type: string
                  required:
                  - outcome
                  - revision
                  - time
                  type: object
                type: array
              inProgress:
                description: Whether Progressing is true. A new revision is published only once it is.
                type: boolean
              inputs:
                description: What each of `spec.inputs` gives now.
                items:
                  description: What the operator has found for one input.
                  properties:
                    name:
                      description: The input's name.
                      type: string
                    state:
                      description: |-
                        `Observed`: the value is the object's. `Default`: it is the input's default. `LastGood`: the object cannot be
                        used now, and the value is the last that it had. `Missing`: there has never been a value.
                      enum:
                      - Observed
                      - Default
                      - LastGood
                      - Missing
                      type: string
                    value:
                      description: The value, or for a copy its keys; cut at 4,096 bytes. Never set for a Secret.
                      nullable: true
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              inputsHash:
                description: Ends the name of the Secret that keeps those values.
                nullable: true
                type: string
              jobsLeft:
                description: >-
                  Whether Jobs of its checks have remained ever since the set was `Unmanaged`.
                  They are watched until all have gone.
                type: boolean
              lastEdit:
                description: >-
                  The last edit of a set's spec that made a revision. After a restore of etcd, it
                  tells a node that its own is lost.
                nullable: true
                properties:
                  generation:
                    description: The generation that it gave the spec.
                    format: int64
                    type: integer
                  time:
                    description: When its revision was published.
                    format: date-time
                    type: string
                required:
                - generation
                - time
                type: object
                x-kubernetes-map-type: atomic
              latestAvailableRevision:
                description: The newest complete revision. It only rises.
                format: int32
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: revisions only rise
                  rule: self >= oldSelf
              latestHash:
                description: That revision's content hash.
                nullable: true
                type: string
              live:
                description: The newest complete content of the live volumes.
                nullable: true
                properties:
                  hash:
                    description: Ends the name of the Secret that holds it.
                    type: string
                  serial:
                    description: Rises with every change. A node refuses content older than what it has.
                    format: int64
                    type: integer
                required:
                - hash
                - serial
                type: object
              nextWindow:
                description: "While a node waits for one of `spec.rollout.windows`: when the next opens."
                format: date-time
                nullable: true
                type: string
              nodeStatuses:
                description: One entry for each member node, of which there are at most 500.
                items:
                  description: What one node runs, and what is being done to it.
                  properties:
                    activity:
                      description: >-
                        What holds the node up, in words. Absent while it is done, only waits its turn,
                        or goes through its phases.
                      nullable: true
                      type: string
                    adopted:
                      description: Whether the manifest is someone else's file that the set has taken over.
                      type: boolean
                    afterCheck:
                      description: The last run of `spec.rollout.checks.after` for the node.
                      nullable: true
                      properties:
                        attempt:
                          description: Stands for the attempt that it belongs to, for as long as that lasts.
                          nullable: true
                          type: string
                        count:
                          description: Which run of this attempt it is.
                          format: int32
                          minimum: 1.0
                          type: integer
                        job:
                          description: >-
                            The Job's name, recorded before the Job is created. One that has failed is kept
                            until the next run.
                          type: string
                        log:
                          description: Its last log lines, without the values of the Secrets that it uses.
                          type: string
                        message:
                          description: Why it failed.
                          type: string
                        outcome:
                          description: How it has ended, if it has.
                          enum:
                          - Running
                          - Passed
                          - Failed
                          type: string
                        revision:
                          description: The revision that it is for.
                          format: int32
                          type: integer
                        time:
                          description: When it began, or ended.
                          format: date-time
                          type: string
                        undoing:
                          description: "For a failed `after`: whether the node has been told to fall back, which the budget must allow."
                          type: boolean
                      required:
                      - count
                      - job
                      - outcome
                      - revision
                      - time
                      type: object
                      x-kubernetes-map-type: atomic
                    agreement:
                      description: "For an API server: the last revision that it was found to be able to run beside, as to encryption keys."
                      nullable: true
                      properties:
                        keys:
                          description: A salted hash of the keys that it has on this node.
                          type: string
                        revision:
                          description: That revision.
                          format: int32
                          type: integer
                        waiting:
                          description: Whether the node's keys change, so that it waits for every other to agree too.
                          type: boolean
                      required:
                      - keys
                      - revision
                      type: object
                      x-kubernetes-map-type: atomic
                    attempt:
                      description: The work in progress on the node.
                      nullable: true
                      properties:
                        callsKubelets:
                          description: |-
                            Whether the node cannot reach its peers' pods, and calls their kubelets instead. Their Leases must then show
                            that they have not just booted.
                          type: boolean
                        finding:
                          description: What staging found on the node.
                          enum:
                          - Empty
                          - Serving
                          - Broken
                          - Unproven
                          - null
                          nullable: true
                          type: string
                        hash:
                          description: That revision's hash on this node. Absent when the pod is being removed.
                          nullable: true
                          type: string
                        holdsAddress:
                          description: >-
                            Whether the node has a virtual address that the pod or its files name. It then
                            goes after those that have none.
                          type: boolean
                        id:
                          description: Ends the name of the pod that does the current step.
                          type: string
                        images:
                          description: The images that the kubelet was asked to pull.
                          items:
                            type: string
                          type: array
                        phase:
                          description: |-
                            Staging writes the files and checks the node. Pulling fetches images, and asks the kubelet whether it
                            would admit the pod. Staged waits for its turn. Claimed
                            evicts the guard. Committing swaps the manifest and awaits the verdict. Waiting backs off after a setback.
                          enum:
                          - Staging
                          - Pulling
                          - Staged
                          - Claimed
                          - Committing
                          - Waiting
                          type: string
                        restoring:
                          description: >-
                            Whether the node has had that content before, and is to run it again from its
                            own disk, with no Secret.
                          type: boolean
                        revision:
                          description: The revision to install. Absent when the pod is being removed.
                          format: int32
                          nullable: true
                          type: integer
                        setback:
                          description: The last thing that went wrong.
                          nullable: true
                          properties:
                            count:
                              description: How many setbacks there have been in a row. It sets the back-off.
                              format: int32
                              minimum: 0.0
                              type: integer
                            message:
                              description: What happened, and what to do about it.
                              type: string
                            reason:
                              description: The kind of trouble, in one word.
                              type: string
                            time:
                              description: When it happened.
                              format: date-time
                              type: string
                          required:
                          - count
                          - message
                          - reason
                          - time
                          type: object
                        silence:
                          description: The last time that too few peers answered.
                          nullable: true
                          properties:
                            count:
                              description: How often it has happened in this attempt.
                              format: int32
                              minimum: 0.0
                              type: integer
                            time:
                              description: When it was reported.
                              format: date-time
                              type: string
                          required:
                          - count
                          - time
                          type: object
                        silentPeers:
                          description: >-
                            Peers that this node could not reach. They count as alive only once they have
                            renewed their Leases twice.
                          items:
                            description: The name of a Node.
                            type: string
                          type: array
                        since:
                          description: When the phase began.
                          format: date-time
                          type: string
                        token:
                          description: Minted by the node while staging. The node refuses a commit that quotes another.
                          nullable: true
                          type: string
                        trial:
                          description: >-
                            What the new pod asks of the kubelet beyond the running one, as JSON. The pod
                            that pulls asks the same.
                          nullable: true
                          type: string
                      required:
                      - id
                      - phase
                      - since
                      type: object
                      x-kubernetes-map-type: atomic
                    audit:
                      description: The name of the pod that looks for drift.
                      nullable: true
                      type: string
                    auditPaused:
                      description: >-
                        When a drain evicted that pod. The next comes 30 s later, so that the drain can
                        find the node empty.
                      format: date-time
                      nullable: true
                      type: string
                    beforeCheck:
                      description: The last run of `spec.rollout.checks.before` for the node.
                      nullable: true
                      properties:
                        attempt:
                          description: Stands for the attempt that it belongs to, for as long as that lasts.
                          nullable: true
                          type: string
                        count:
                          description: Which run of this attempt it is.
                          format: int32
                          minimum: 1.0
                          type: integer
                        job:
                          description: >-
                            The Job's name, recorded before the Job is created. One that has failed is kept
                            until the next run.
                          type: string
                        log:
                          description: Its last log lines, without the values of the Secrets that it uses.
                          type: string
                        message:
                          description: Why it failed.
                          type: string
                        outcome:
                          description: How it has ended, if it has.
                          enum:
                          - Running
                          - Passed
                          - Failed
                          type: string
                        revision:
                          description: The revision that it is for.
                          format: int32
                          type: integer
                        time:
                          description: When it began, or ended.
                          format: date-time
                          type: string
                        undoing:
                          description: "For a failed `after`: whether the node has been told to fall back, which the budget must allow."
                          type: boolean
                      required:
                      - count
                      - job
                      - outcome
                      - revision
                      - time
                      type: object
                      x-kubernetes-map-type: atomic
                    certificates:
                      description: The certificates that the pod uses.
                      nullable: true
                      properties:
                        items:
                          description: Those that need something first, and then by their expiry.
                          items:
                            description: A certificate in a file, or in a kubeconfig.
                            properties:
                              authority:
                                description: >-
                                  Whether it is a certificate authority's. Of several in one file, the one that
                                  lasts longest counts.
                                type: boolean
                              file:
                                description: Its path on the node.
                                type: string
                              newerOnDisk:
                                description: >-
                                  Whether the file has changed since the pod started, and the pod is not known to
                                  reload it.
                                type: boolean
                              notAfter:
                                description: When the one in the file expires.
                                format: date-time
                                type: string
                              notBefore:
                                description: When the one in the file became valid.
                                format: date-time
                                type: string
                              renewer:
                                description: Who can renew it.
                                enum:
                                - Kubeadm
                                - MissingKubeadm
                                - ExternalAuthority
                                - Source
                                - Host
                                type: string
                              runningNotAfter:
                                description: If so, when the one in the pod expires, where that is known.
                                format: date-time
                                nullable: true
                                type: string
                            required:
                            - file
                            - notAfter
                            - notBefore
                            - renewer
                            type: object
                          type: array
                        omitted:
                          description: How many more there are, for which the status has no room.
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        time:
                          description: When they were reported.
                          format: date-time
                          type: string
                      required:
                      - items
                      - time
                      type: object
                      x-kubernetes-map-type: atomic
                    checked:
                      description: |-
                        Where someone else may write the manifest: stands for the mirror pod that was there when the node was last
                        checked. Another one means that the file may have been written anew.
                      nullable: true
                      type: string
                    currentHash:
                      description: That revision's hash on this node.
                      nullable: true
                      type: string
                    currentRevision:
                      description: The last revision that was healthy on the node.
                      format: int32
                      nullable: true
                      type: integer
                    desiredHash:
                      description: >-
                        That revision's hash on this node. The pod restarts only if it differs from
                        `currentHash`.
                      nullable: true
                      type: string
                    desiredRevision:
                      description: The revision that the node should run.
                      format: int32
                      nullable: true
                      type: integer
                    drift:
                      description: How the set's files on the node differ from what the operator left there.
                      nullable: true
                      properties:
                        downgrades:
                          description: Whether that repair would bring back an older image.
                          type: boolean
                        manifest:
                          description: Identifies the changed manifest, for `spec.mergedManifests`.
                          nullable: true
                          type: string
                        mends:
                          description: |-
                            Whether the set's changes come back whatever `spec.drift` says: the manifest's owner has written it anew, an
                            API server has lost its encryption key, or a repair has already begun.
                          type: boolean
                        message:
                          description: Which files, and how.
                          type: string
                        repairable:
                          description: "Whether `spec.drift: Repair` would do something. It never removes a stray file, or undoes an upgrade by kubeadm."
                          type: boolean
                        time:
                          description: When it was reported.
                          format: date-time
                          type: string
                      required:
                      - message
                      - repairable
                      - time
                      type: object
                      x-kubernetes-map-type: atomic
                    etcdSnapshot:
                      description: >-
                        Where on the node the snapshot is that was saved before etcd's image last
                        changed.
                      nullable: true
                      type: string
                    firstGuardDue:
                      description: >-
                        Whether the node has had no guard since it joined, or since guards were turned
                        on. It gets one even if cordoned.
                      type: boolean
                    guard:
                      description: The node's guard pod.
                      nullable: true
                      properties:
                        lapse:
                          description: >-
                            Present while the static pod seems to be down. If that lasts, a cordoned node
                            is released to its drain.
                          nullable: true
                          properties:
                            since:
                              description: When the operator first saw that.
                              format: date-time
                              type: string
                            witness:
                              description: "`Guard`: the guard is not Ready. `Node`: the Node is not."
                              enum:
                              - Guard
                              - Node
                              type: string
                          required:
                          - since
                          - witness
                          type: object
                        name:
                          description: >-
                            The pod's name, recorded before the pod is created. It is never used again once
                            `ready` has been set.
                          type: string
                        ready:
                          description: >-
                            Whether the pod is Ready, which it is while the static pod passes its check.
                            Absent while the pod starts.
                          nullable: true
                          type: boolean
                        starting:
                          description: >-
                            Whether the node has yet to see this guard Ready, or the one that is to replace
                            it.
                          type: boolean
                      required:
                      - name
                      type: object
                      x-kubernetes-map-type: atomic
                    guardFailure:
                      description: Why the guard pod does not run. It stays while the pod is replaced.
                      nullable: true
                      type: string
                    guardSuccessor:
                      description: The pod that takes the guard's place once it is Ready.
                      nullable: true
                      type: string
                    lastFailedCount:
                      description: How many times that content has failed here.
                      format: int32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    lastFailedHash:
                      description: That revision's hash on this node.
                      nullable: true
                      type: string
                    lastFailedMessage:
                      description: What went wrong, with the container's exit code and last log lines.
                      nullable: true
                      type: string
                    lastFailedReason:
                      description: |-
                        `FailedTrial`: the revision failed beside the last good pod, which was never stopped.
                        `FellBack`: that pod is back and healthy. `FallbackFailed`: it is back, but not healthy.
                        `LeftInPlace`: there was nothing to fall back to, and the failed manifest is still on the node.
                      enum:
                      - FellBack
                      - FallbackFailed
                      - LeftInPlace
                      - FailedTrial
                      - null
                      nullable: true
                      type: string
                    lastFailedRevision:
                      description: >-
                        The revision that last failed on the node. The failure fields are cleared by
                        the next success.
                      format: int32
                      nullable: true
                      type: integer
                    lastFailedTime:
                      description: When the failure was recorded.
                      format: date-time
                      nullable: true
                      type: string
                    lastFailedToken:
                      description: >-
                        The token of the attempt that failed, so that one failure is counted once. It
                        is never cleared.
                      nullable: true
                      type: string
                    lastRenewal:
                      description: When the node last tried to renew its certificates.
                      format: date-time
                      nullable: true
                      type: string
                    lastSwapCaveat:
                      description: >-
                        Why the node's last swap had no trial, or no stand-in, though the set asks for
                        them.
                      nullable: true
                      type: string
                    leaving:
                      description: >-
                        The node's Machine is being deleted, and the deletion gate no longer holds it.
                        It counts as unavailable.
                      type: boolean
                    liveSerial:
                      description: The `status.live.serial` that the node's live volumes have.
                      format: int64
                      nullable: true
                      type: integer
                    nodeName:
                      description: The Node's name.
                      type: string
                    nodeReady:
                      description: Whether the Node is Ready.
                      nullable: true
                      type: boolean
                    nodeUID:
                      description: The Node's UID. An entry without one is on its way out.
                      nullable: true
                      type: string
                    primed:
                      description: "Whether the API server is between the two passes of a new encryption key: it reads that, and writes with the old."
                      type: boolean
                    pruneFailure:
                      description: >-
                        Which revisions could not be pruned, and why. It stays while that is tried
                        again.
                      nullable: true
                      type: string
                    removed:
                      description: "Under `managementState: Removed`: the node has confirmed that the pod and its files are gone."
                      type: boolean
                    retainedRevisions:
                      description: >-
                        The revisions that the node has been assigned and that have not been pruned
                        from its disk.
                      items:
                        description: The number of a revision.
                        format: int32
                        type: integer
                      type: array
                    settledTime:
                      description: When the node last finished an attempt.
                      format: date-time
                      nullable: true
                      type: string
                    sharedFiles:
                      description: "For a pod of kubeadm's: the directory in which the node has its revision's files for kubeadm's manifests."
                      nullable: true
                      type: string
                    syncFailure:
                      description: Why they could not be updated. It stays while that is tried again.
                      nullable: true
                      type: string
                    targetRevision:
                      description: >-
                        The revision being swapped in, or 0 for a removal. While it is set, the node is
                        claimed and counts as unavailable.
                      format: int32
                      nullable: true
                      type: integer
                  required:
                  - nodeName
                  type: object
                  x-kubernetes-validations:
                  - message: a new entry must have nodeUID, and no fields but nodeUID and nodeReady
                    optionalOldSelf: true
                    rule: >-
                      oldSelf.hasValue() || (has(self.nodeUID) && !has(self.activity) &&
                      !has(self.adopted) && !has(self.afterCheck) && !has(self.agreement) && !has(self.attempt) &&
                      !has(self.audit) && !has(self.auditPaused) && !has(self.beforeCheck) &&
                      !has(self.certificates) && !has(self.checked) && !has(self.currentHash) &&
                      !has(self.currentRevision) && !has(self.desiredHash) && !has(self.desiredRevision) &&
                      !has(self.drift) && !has(self.etcdSnapshot) && !has(self.firstGuardDue) && !has(self.guard)
                      && !has(self.guardFailure) && !has(self.guardSuccessor) &&
                      !has(self.lastFailedCount) && !has(self.lastFailedHash) && !has(self.lastFailedMessage) &&
                      !has(self.lastFailedReason) && !has(self.lastFailedRevision) && !has(self.lastFailedTime) &&
                      !has(self.lastFailedToken) && !has(self.lastRenewal) &&
                      !has(self.lastSwapCaveat) && !has(self.leaving) && !has(self.liveSerial) && !has(self.primed) &&
                      !has(self.pruneFailure) && !has(self.removed) && !has(self.retainedRevisions) &&
                      !has(self.settledTime) && !has(self.sharedFiles) && !has(self.syncFailure) &&
                      !has(self.targetRevision))
                maxItems: 5000
                type: array
                x-kubernetes-list-map-keys:
                - nodeName
                x-kubernetes-list-type: map
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that the summary conditions describe, or -1 before
                  there are any.
                format: int64
                nullable: true
                type: integer
              observedRevision:
                description: The latest revision when the installer last wrote its conditions.
                format: int32
                nullable: true
                type: integer
              oneWayRevision:
                description: "The newest revision made under `fallback.policy: Never`. No node falls back past it."
                format: int32
                nullable: true
                type: integer
              privateRootNodes:
                description: >-
                  The nodes whose root mount is private. The operator's pods mount it there
                  without propagation.
                items:
                  description: The name of a Node.
                  type: string
                type: array
              publishedGeneration:
                description: >-
                  The generation of the spec that the latest revision was made for, or that
                  `blocked` speaks of.
                format: int64
                nullable: true
                type: integer
              publishingSince:
                description: Since when a new revision has been on its way.
                format: date-time
                nullable: true
                type: string
              reportedGeneration:
                description: The generation of the spec when the installer last wrote its conditions.
                format: int64
                nullable: true
                type: integer
              resting:
                description: |-
                  Whether nodes have been assigned a change, and each waits for a window, a promotion or a correction of
                  `spec.rollout`. The set then leaves the turn to others of its group.
                type: boolean
              selectedGeneration:
                description: The generation of the spec by which the members were selected.
                format: int64
                nullable: true
                type: integer
              stableRevision:
                description: The newest revision that was healthy on every node, `skipNodes` aside.
                format: int32
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: StaticPodSet
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 48 characters and no dots
          rule: size(self.metadata.name) <= 48 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
