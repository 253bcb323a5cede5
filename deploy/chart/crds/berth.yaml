apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterpolicies.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: ClusterPolicy
    plural: clusterpolicies
    singular: clusterpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.plugin.bundled
      name: Bundled
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .status.failures
      name: Failures
      type: integer
    - jsonPath: .status.candidate.phase
      name: Candidate
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.activeSha256
      name: Active
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              candidate:
                description: What may serve next. What it leaves out is as in the policy.
                properties:
                  facts:
                    items:
                      properties:
                        configMap:
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          type: object
                        interval:
                          description: How often it is read; 15s by default.
                          type: string
                        name:
                          type: string
                        nodeAnnotation:
                          type: string
                        prometheus:
                          properties:
                            gpuLabel:
                              type: string
                            nodeLabel:
                              type: string
                            query:
                              type: string
                          required:
                          - query
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: give one of prometheus, configMap and nodeAnnotation
                        rule: "[has(self.prometheus), has(self.configMap), has(self.nodeAnnotation)].exists_one(is, is)"
                    maxItems: 16
                    type: array
                  maxFailurePercent:
                    description: Of its last 100 calls, above which a canary is withdrawn; 1 by default.
                    maximum: 100
                    minimum: 0
                    type: integer
                  maxRefusalPercent:
                    description: The same, for refusals that the policy itself would not give; 10 by default.
                    maximum: 100
                    minimum: 0
                    type: integer
                  mode:
                    description: Shadow by default.
                    enum:
                    - Shadow
                    - Canary
                    type: string
                  percent:
                    description: The workloads that a canary serves.
                    maximum: 100
                    minimum: 0
                    type: integer
                  plugin:
                    properties:
                      bundled:
                        description: A plugin inside berth, by name.
                        type: string
                      from:
                        description: Where to fetch it, unless it was pushed.
                        pattern: ^(oci|https)://
                        type: string
                      sha256:
                        description: The plugin's hash. Beside `bundled`, it pins that plugin across upgrades.
                        pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: give bundled, or sha256 with or without from
                      rule: "has(self.bundled) ? !has(self.from) : has(self.sha256)"
                  settings:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  weight:
                    maximum: 1000000
                    minimum: 0
                    type: number
                type: object
                x-kubernetes-validations:
                - message: a Canary needs a percent
                  rule: "!has(self.mode) || self.mode != 'Canary' || has(self.percent)"
              facts:
                description: Outside knowledge for the plugin.
                items:
                  properties:
                    configMap:
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      type: object
                    interval:
                      description: How often it is read; 15s by default.
                      type: string
                    name:
                      type: string
                    nodeAnnotation:
                      type: string
                    prometheus:
                      properties:
                        gpuLabel:
                          type: string
                        nodeLabel:
                          type: string
                        query:
                          type: string
                      required:
                      - query
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give one of prometheus, configMap and nodeAnnotation
                    rule: "[has(self.prometheus), has(self.configMap), has(self.nodeAnnotation)].exists_one(is, is)"
                maxItems: 16
                type: array
              failurePolicy:
                description: What a failure does to a pod; Fail by default.
                enum:
                - Fail
                - Ignore
                type: string
              match:
                description: The pods that the policy acts on; all by default.
                properties:
                  namespaceSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  podSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              plugin:
                properties:
                  bundled:
                    description: A plugin inside berth, by name.
                    type: string
                  from:
                    description: Where to fetch it, unless it was pushed.
                    pattern: ^(oci|https)://
                    type: string
                  sha256:
                    description: The plugin's hash. Beside `bundled`, it pins that plugin across upgrades.
                    pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give bundled, or sha256 with or without from
                  rule: "has(self.bundled) ? !has(self.from) : has(self.sha256)"
              settings:
                description: The plugin's own settings, which it checks at load.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              validationAction:
                description: Warn admits what the validate hook refuses; Refuse by default.
                enum:
                - Refuse
                - Warn
                type: string
              weight:
                description: Multiplies its scores; 1 by default.
                maximum: 1000000
                minimum: 0
                type: number
            type: object
            x-kubernetes-validations:
            - message: give a plugin, or a candidate with one
              rule: has(self.plugin) || has(self.candidate) && has(self.candidate.plugin)
          status:
            properties:
              activeSha256:
                description: The plugin that serves.
                type: string
              activeSpec:
                description: The last spec that loaded, which serves until another does.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              candidate:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
              facts:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              failures:
                type: integer
              history:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              hooks:
                items:
                  type: string
                type: array
              lastFailure:
                type: string
              learned:
                description: What the plugin has saved.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                type: integer
              override:
                description: The promotion or undo that holds.
                type: string
              withdrawn:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policies.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Policy
    plural: policies
    singular: policy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.plugin.bundled
      name: Bundled
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .status.failures
      name: Failures
      type: integer
    - jsonPath: .status.candidate.phase
      name: Candidate
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.activeSha256
      name: Active
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              candidate:
                description: What may serve next. What it leaves out is as in the policy.
                properties:
                  facts:
                    items:
                      properties:
                        configMap:
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          type: object
                        interval:
                          description: How often it is read; 15s by default.
                          type: string
                        name:
                          type: string
                        nodeAnnotation:
                          type: string
                        prometheus:
                          properties:
                            gpuLabel:
                              type: string
                            nodeLabel:
                              type: string
                            query:
                              type: string
                          required:
                          - query
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: give one of prometheus, configMap and nodeAnnotation
                        rule: "[has(self.prometheus), has(self.configMap), has(self.nodeAnnotation)].exists_one(is, is)"
                    maxItems: 16
                    type: array
                  maxFailurePercent:
                    description: Of its last 100 calls, above which a canary is withdrawn; 1 by default.
                    maximum: 100
                    minimum: 0
                    type: integer
                  maxRefusalPercent:
                    description: The same, for refusals that the policy itself would not give; 10 by default.
                    maximum: 100
                    minimum: 0
                    type: integer
                  mode:
                    description: Shadow by default.
                    enum:
                    - Shadow
                    - Canary
                    type: string
                  percent:
                    description: The workloads that a canary serves.
                    maximum: 100
                    minimum: 0
                    type: integer
                  plugin:
                    properties:
                      bundled:
                        description: A plugin inside berth, by name.
                        type: string
                      from:
                        description: Where to fetch it, unless it was pushed.
                        pattern: ^(oci|https)://
                        type: string
                      sha256:
                        description: The plugin's hash. Beside `bundled`, it pins that plugin across upgrades.
                        pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: give bundled, or sha256 with or without from
                      rule: "has(self.bundled) ? !has(self.from) : has(self.sha256)"
                  settings:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  weight:
                    maximum: 1000000
                    minimum: 0
                    type: number
                type: object
                x-kubernetes-validations:
                - message: a Canary needs a percent
                  rule: "!has(self.mode) || self.mode != 'Canary' || has(self.percent)"
              facts:
                description: Outside knowledge for the plugin.
                items:
                  properties:
                    configMap:
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      type: object
                    interval:
                      description: How often it is read; 15s by default.
                      type: string
                    name:
                      type: string
                    nodeAnnotation:
                      type: string
                    prometheus:
                      properties:
                        gpuLabel:
                          type: string
                        nodeLabel:
                          type: string
                        query:
                          type: string
                      required:
                      - query
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give one of prometheus, configMap and nodeAnnotation
                    rule: "[has(self.prometheus), has(self.configMap), has(self.nodeAnnotation)].exists_one(is, is)"
                maxItems: 16
                type: array
              failurePolicy:
                description: What a failure does to a pod; Fail by default.
                enum:
                - Fail
                - Ignore
                type: string
              match:
                description: The pods that the policy acts on; all by default.
                properties:
                  namespaceSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  podSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              plugin:
                properties:
                  bundled:
                    description: A plugin inside berth, by name.
                    type: string
                  from:
                    description: Where to fetch it, unless it was pushed.
                    pattern: ^(oci|https)://
                    type: string
                  sha256:
                    description: The plugin's hash. Beside `bundled`, it pins that plugin across upgrades.
                    pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give bundled, or sha256 with or without from
                  rule: "has(self.bundled) ? !has(self.from) : has(self.sha256)"
              settings:
                description: The plugin's own settings, which it checks at load.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              validationAction:
                description: Warn admits what the validate hook refuses; Refuse by default.
                enum:
                - Refuse
                - Warn
                type: string
              weight:
                description: Multiplies its scores; 1 by default.
                maximum: 1000000
                minimum: 0
                type: number
            type: object
            x-kubernetes-validations:
            - message: give a plugin, or a candidate with one
              rule: has(self.plugin) || has(self.candidate) && has(self.candidate.plugin)
          status:
            properties:
              activeSha256:
                description: The plugin that serves.
                type: string
              activeSpec:
                description: The last spec that loaded, which serves until another does.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              candidate:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
              facts:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              failures:
                type: integer
              history:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              hooks:
                items:
                  type: string
                type: array
              lastFailure:
                type: string
              learned:
                description: What the plugin has saved.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                type: integer
              override:
                description: The promotion or undo that holds.
                type: string
              withdrawn:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: overrides.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Override
    plural: overrides
    singular: override
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .spec.by
      name: By
      type: string
    - jsonPath: .spec.at
      name: Since
      type: date
    - jsonPath: .spec.reason
      name: Reason
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              action:
                enum:
                - Disable
                - Promote
                - Undo
                - Pause
                - PausePreemption
                type: string
              at:
                format: date-time
                type: string
              by:
                type: string
              reason:
                maxLength: 1024
                type: string
              serve:
                description: What serves, for as long as the policy's own plugin and candidate stay the same.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              target:
                description: clusterpolicy/NAME or policy/NAME.
                type: string
            required:
            - action
            - by
            - at
            type: object
          status:
            properties: {}
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usageprofiles.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: UsageProfile
    plural: usageprofiles
    singular: usageprofile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workload
      name: Workload
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              containers:
                items:
                  properties:
                    asked:
                      description: By the latest pod, before any policy sized it.
                      properties:
                        limits:
                          additionalProperties:
                            minimum: 0
                            pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          type: object
                        requests:
                          additionalProperties:
                            minimum: 0
                            pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    name:
                      type: string
                    runs:
                      items:
                        properties:
                          durationMs:
                            minimum: 0
                            type: integer
                          endedAt:
                            format: date-time
                            type: string
                          id:
                            type: string
                          limits:
                            properties:
                              cpu:
                                minimum: 0
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                                x-kubernetes-int-or-string: true
                              memory:
                                minimum: 0
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                                x-kubernetes-int-or-string: true
                            type: object
                          outOfMemory:
                            type: boolean
                          peak:
                            properties:
                              cpu:
                                minimum: 0
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                                x-kubernetes-int-or-string: true
                              memory:
                                minimum: 0
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                                x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            properties:
                              cpu:
                                minimum: 0
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                                x-kubernetes-int-or-string: true
                              memory:
                                minimum: 0
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                                x-kubernetes-int-or-string: true
                            type: object
                        required:
                        - endedAt
                        - peak
                        type: object
                      maxItems: 100
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              podLabels:
                additionalProperties:
                  type: string
                type: object
              workload:
                description: Kind/name of the pods' owner, or key=value of their label.
                type: string
            required:
            - workload
            type: object
          status:
            properties:
              advised:
                additionalProperties:
                  properties:
                    limits:
                      additionalProperties:
                        minimum: 0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                    requests:
                      additionalProperties:
                        minimum: 0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                  type: object
                description: What the sizing policies would give each container now.
                type: object
              policies:
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Tenant
    plural: tenants
    singular: tenant
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.sharePercent
      name: Share
      type: integer
    - jsonPath: .status.used.pods
      name: Pods
      type: string
    - jsonPath: .status.waiting.pods
      name: Waiting
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              credit:
                description: All that it has ever been given. Without it, its Tasks cost nothing.
                x-kubernetes-preserve-unknown-fields: true
              guaranteed:
                additionalProperties:
                  minimum: 0
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: What it can take back from borrowers.
                type: object
              limit:
                additionalProperties:
                  minimum: 0
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                  x-kubernetes-int-or-string: true
                type: object
              namespaces:
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: The nodes that it may use.
                type: object
              policies:
                description: What the Policy objects in its namespaces may do.
                properties:
                  cpu:
                    description: For all calls together; 100m by default.
                    minimum: 0
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  facts:
                    description: Only configMap by default.
                    items:
                      enum:
                      - prometheus
                      - configMap
                      - nodeAnnotation
                      type: string
                    type: array
                  fuel:
                    description: For each call.
                    minimum: 0
                    type: integer
                  hooks:
                    description: All by default.
                    items:
                      enum:
                      - inject
                      - size
                      - validate
                      - choose
                      - order
                      - place
                      - place-group
                      - observe
                      type: string
                    type: array
                  maxCount:
                    minimum: 0
                    type: integer
                  maxWeight:
                    maximum: 1000000
                    minimum: 0
                    type: number
                  memory:
                    description: For each instance.
                    minimum: 0
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  sources:
                    description: >-
                      bundled, pushed, fetched, a bundled plugin's name, sha256:HEX, or the start of
                      a location.
                    items:
                      type: string
                    type: array
                type: object
              requireBerth:
                description: Refuse pods that would go round berth.
                type: boolean
              weight:
                exclusiveMinimum: true
                maximum: 1000000
                minimum: 0
                type: number
            type: object
          status:
            properties:
              borrowed:
                additionalProperties:
                  type: string
                description: Its use beyond the guarantee.
                type: object
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
              observedGeneration:
                minimum: 0
                type: integer
              sharePercent:
                description: Its greatest part of any of the cluster's resources.
                minimum: 0
                type: integer
              used:
                additionalProperties:
                  type: string
                type: object
              waiting:
                additionalProperties:
                  type: string
                description: What its queued pods ask for.
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tasks.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Task
    plural: tasks
    singular: task
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.attempt
      name: Attempt
      type: integer
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              accelerator:
                description: The only kind of card to consider.
                type: string
              activeDeadlineSeconds:
                description: How long it may have its nodes, in all.
                maximum: 4294967295
                minimum: 0
                type: integer
              after:
                description: The Task that must succeed first.
                type: string
              algorithm:
                type: string
              backoffLimit:
                description: How often all ranks start again after a failure; 0 by default.
                maximum: 4294967295
                minimum: 0
                type: integer
              cleanPodPolicy:
                description: The pods to delete at the end; Running by default.
                enum:
                - None
                - Running
                - All
                type: string
              cluster:
                description: The name of a MemberCluster to send it to, or any.
                type: string
              dataset:
                type: string
              entrypoint:
                description: A script that the first container runs.
                type: string
              files:
                additionalProperties:
                  type: string
                description: By name. They appear in $BERTH_FILES.
                type: object
              flagLabels:
                description: Node labels whose values the ranks are told.
                items:
                  type: string
                type: array
              framework:
                description: Whose variables the ranks get.
                enum:
                - PyTorch
                - TensorFlow
                type: string
              image:
                description: A short name from the catalogue.
                type: string
              manager:
                description: The name of a ManagerTemplate.
                type: string
              parameters:
                description: Each becomes an argument --NAME=VALUE.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              port:
                description: On which ranks listen.
                maximum: 65535
                minimum: 1
                type: integer
              privacy:
                description: What it spends of each block that it reads.
                items:
                  properties:
                    block:
                      type: string
                    budget:
                      type: string
                    delta:
                      description: 0 by default.
                      x-kubernetes-preserve-unknown-fields: true
                    epsilon:
                      description: For each attempt.
                      x-kubernetes-preserve-unknown-fields: true
                    use:
                      enum:
                      - Train
                      - Test
                      type: string
                  required:
                  - budget
                  - block
                  - epsilon
                  type: object
                type: array
              replicas:
                description: How many ranks; 1 by default, and 0 without a template.
                maximum: 1024
                minimum: 0
                type: integer
              resources:
                additionalProperties:
                  properties:
                    limits:
                      additionalProperties:
                        minimum: 0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                    requests:
                      additionalProperties:
                        minimum: 0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                  type: object
                description: For the first container, by master, worker or a rank.
                type: object
              sidecars:
                description: From the platform's list.
                items:
                  type: string
                type: array
              significance:
                description: How much it matters to its owner. Ordering plugins see it.
                minimum: 0
                type: number
              slices:
                properties:
                  checkpointPath:
                    type: string
                  epochs:
                    maximum: 4294967295
                    minimum: 1
                    type: integer
                  epochsEach:
                    maximum: 4294967295
                    minimum: 1
                    type: integer
                  summaryPath:
                    type: string
                required:
                - epochs
                - epochsEach
                - checkpointPath
                - summaryPath
                type: object
              stop:
                description: Ends it, and the Tasks that follow it.
                type: boolean
              suspend:
                type: boolean
              template:
                description: Of each rank's pod.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              tops:
                description: The least compute for each rank.
                x-kubernetes-preserve-unknown-fields: true
              ttlSecondsAfterFinished:
                maximum: 4294967295
                minimum: 0
                type: integer
              user:
                description: Whom it runs for. It gives no rights.
                type: string
            type: object
          status:
            properties:
              accelerator:
                type: string
              account:
                type: string
              attempt:
                maximum: 4294967295
                minimum: 0
                type: integer
              cards:
                maximum: 4294967295
                minimum: 0
                type: integer
              cluster:
                type: string
              cost:
                type: string
              durationMs:
                description: How long its ranks ran, in the attempts that have ended.
                type: integer
              epochsDone:
                maximum: 4294967295
                minimum: 0
                type: integer
              failedTries:
                maximum: 4294967295
                minimum: 0
                type: integer
              failures:
                maximum: 4294967295
                minimum: 0
                type: integer
              files:
                additionalProperties:
                  type: string
                type: object
              finishedAt:
                type: string
              firstPort:
                maximum: 4294967295
                minimum: 0
                type: integer
              hasFollowed:
                type: boolean
              hasManager:
                type: boolean
              heardUntil:
                type: string
              hourlyPrice:
                type: string
              leaderUid:
                type: string
              memberUid:
                type: string
              message:
                type: string
              notBefore:
                type: string
              phase:
                enum:
                - Queued
                - Running
                - Suspended
                - Unknown
                - Succeeded
                - Failed
                - Stopped
                type: string
              phases:
                items:
                  properties:
                    message:
                      type: string
                    phase:
                      enum:
                      - Queued
                      - Running
                      - Suspended
                      - Unknown
                      - Succeeded
                      - Failed
                      - Stopped
                      type: string
                    reason:
                      type: string
                    time:
                      type: string
                  type: object
                type: array
              placedAt:
                type: string
              preemptions:
                maximum: 4294967295
                minimum: 0
                type: integer
              queuedAt:
                type: string
              ranks:
                description: Of the latest attempt.
                items:
                  properties:
                    exitCode:
                      type: integer
                    finishedAt:
                      type: string
                    message:
                      type: string
                    node:
                      type: string
                    phase:
                      type: string
                    pod:
                      type: string
                    rank:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    result:
                      x-kubernetes-preserve-unknown-fields: true
                    startedAt:
                      type: string
                  type: object
                type: array
              reason:
                type: string
              slices:
                items:
                  properties:
                    epochs:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    firstEpoch:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    result:
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                type: array
              step:
                type: string
              template:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              waitsFor:
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managertemplates.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: ManagerTemplate
    plural: managertemplates
    singular: managertemplate
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              flagLabels:
                description: Node labels whose values the manager and the ranks are told.
                items:
                  type: string
                type: array
              logFolder:
                description: On the node. Each Task gets a folder within it.
                pattern: ^/
                type: string
              template:
                description: Of the manager's pod.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - template
            type: object
          status:
            properties: {}
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: taskrecords.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: TaskRecord
    plural: taskrecords
    singular: taskrecord
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .spec.name
      name: Job
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              aliases:
                items:
                  type: string
                type: array
              createdAt:
                type: string
              kind:
                type: string
              name:
                type: string
              spec:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              uid:
                type: string
              user:
                type: string
              workflow:
                type: string
              workload:
                type: string
            type: object
          status:
            properties:
              deletedAt:
                type: string
              durationMs:
                description: How long its ranks ran, in the attempts that have ended.
                type: integer
              labels:
                additionalProperties:
                  type: string
                type: object
              message:
                type: string
              notices:
                items:
                  properties:
                    delivery:
                      type: string
                    id:
                      type: string
                    message:
                      type: string
                    owners:
                      items:
                        type: string
                      type: array
                    time:
                      type: string
                    topic:
                      type: string
                  type: object
                type: array
              owners:
                additionalProperties:
                  items:
                    type: string
                  type: array
                type: object
              pendingTooLongMs:
                type: integer
              phase:
                enum:
                - Queued
                - Running
                - Suspended
                - Unknown
                - Succeeded
                - Failed
                - Stopped
                type: string
              phases:
                items:
                  properties:
                    message:
                      type: string
                    phase:
                      enum:
                      - Queued
                      - Running
                      - Suspended
                      - Unknown
                      - Succeeded
                      - Failed
                      - Stopped
                      type: string
                    reason:
                      type: string
                    time:
                      type: string
                  type: object
                type: array
              ranks:
                description: Of the latest attempt.
                items:
                  properties:
                    exitCode:
                      type: integer
                    finishedAt:
                      type: string
                    message:
                      type: string
                    node:
                      type: string
                    phase:
                      type: string
                    pod:
                      type: string
                    rank:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    result:
                      x-kubernetes-preserve-unknown-fields: true
                    startedAt:
                      type: string
                  type: object
                type: array
              reason:
                type: string
              slices:
                items:
                  properties:
                    epochs:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    firstEpoch:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    result:
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: accelerators.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Accelerator
    plural: accelerators
    singular: accelerator
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.resource
      name: Resource
      type: string
    - jsonPath: .status.cards
      name: Cards
      type: integer
    - jsonPath: .status.freeCards
      name: Free
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              nodeSelector:
                additionalProperties:
                  type: string
                type: object
              price:
                description: Of one card for an hour.
                x-kubernetes-preserve-unknown-fields: true
              resource:
                description: The device plugin's. Leave it out for a shape with only CPUs.
                type: string
              shapes:
                description: What one rank may get.
                items:
                  properties:
                    cards:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    cpu:
                      minimum: 0
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    memory:
                      minimum: 0
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|e[0-9]+)?$
                      x-kubernetes-int-or-string: true
                  type: object
                type: array
              tolerations:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              tops:
                description: Of one card.
                x-kubernetes-preserve-unknown-fields: true
            required:
            - shapes
            type: object
          status:
            properties:
              cards:
                maximum: 4294967295
                minimum: 0
                type: integer
              freeCards:
                maximum: 4294967295
                minimum: 0
                type: integer
              shapes:
                additionalProperties:
                  properties:
                    idle:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    now:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                  type: object
                description: How many ranks fit, by their cards.
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: images.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Image
    plural: images
    singular: image
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.name
      name: Short name
      type: string
    - jsonPath: .spec.framework
      name: Framework
      type: string
    - jsonPath: .spec.accelerator
      name: Accelerator
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              accelerator:
                description: The only one that it is for.
                type: string
              framework:
                description: The only one that it is for.
                enum:
                - PyTorch
                - TensorFlow
                type: string
              image:
                type: string
              name:
                description: What Tasks call it; the object's name by default.
                type: string
            required:
            - image
            type: object
          status:
            properties: {}
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Dataset
    plural: datasets
    singular: dataset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mountPath
      name: Path
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              algorithm:
                description: For a Task that has no algorithm or command.
                type: string
              mountPath:
                pattern: ^/
                type: string
              volume:
                description: A pod's volume, without its name.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - volume
            - mountPath
            type: object
          status:
            properties: {}
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: algorithms.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Algorithm
    plural: algorithms
    singular: algorithm
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.name
      name: Short name
      type: string
    - jsonPath: .spec.framework
      name: Framework
      type: string
    - jsonPath: .spec.accelerator
      name: Accelerator
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              accelerator:
                description: The only one that it is for.
                type: string
              command:
                items:
                  type: string
                type: array
              dataset:
                description: The only one that it is for.
                type: string
              files:
                additionalProperties:
                  type: string
                description: Its code, by path.
                type: object
              framework:
                description: The only one that it is for.
                enum:
                - PyTorch
                - TensorFlow
                type: string
              image:
                description: A short name.
                type: string
              name:
                description: What Tasks call it; the object's name by default.
                type: string
              parameters:
                description: The defaults of a Task's.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            properties: {}
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: privacybudgets.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: PrivacyBudget
    plural: privacybudgets
    singular: privacybudget
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              blocks:
                items:
                  properties:
                    delta:
                      description: Likewise; 0 by default.
                      x-kubernetes-preserve-unknown-fields: true
                    epsilon:
                      description: All that may ever be spent of it.
                      x-kubernetes-preserve-unknown-fields: true
                    from:
                      description: It is locked until then.
                      format: date-time
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  - epsilon
                  type: object
                type: array
              unlock:
                properties:
                  every:
                    description: Without it, each Task that asks unlocks a step.
                    type: string
                  steps:
                    maximum: 4294967295
                    minimum: 1
                    type: integer
                required:
                - steps
                type: object
            required:
            - blocks
            type: object
          status:
            properties:
              blocks:
                items:
                  properties:
                    held:
                      description: Charged to Tasks that have not started.
                      properties:
                        delta:
                          type: string
                        epsilon:
                          type: string
                      type: object
                    left:
                      properties:
                        delta:
                          type: string
                        epsilon:
                          type: string
                      type: object
                    locked:
                      properties:
                        delta:
                          type: string
                        epsilon:
                          type: string
                      type: object
                    name:
                      type: string
                    spenders:
                      items:
                        properties:
                          delta:
                            type: string
                          epsilon:
                            type: string
                          name:
                            type: string
                        type: object
                      type: array
                    spent:
                      properties:
                        delta:
                          type: string
                        epsilon:
                          type: string
                      type: object
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: privacyledgers.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: PrivacyLedger
    plural: privacyledgers
    singular: privacyledger
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          status:
            description: What has been spent. Only berth writes it.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: creditledgers.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: CreditLedger
    plural: creditledgers
    singular: creditledger
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          status:
            description: What has been spent. Only berth writes it.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: MemberCluster
    plural: memberclusters
    singular: membercluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.reachable
      name: Reachable
      type: boolean
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              kubeconfigSecret:
                description: A Secret in berth's namespace, with the key kubeconfig.
                type: string
              namespaces:
                description: Whose Tasks it takes; all by default.
                items:
                  type: string
                type: array
            required:
            - kubeconfigSecret
            type: object
          status:
            properties:
              accelerators:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              credits:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              datasets:
                items:
                  type: string
                type: array
              message:
                type: string
              reachable:
                type: boolean
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logrequests.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: LogRequest
    plural: logrequests
    singular: logrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              after:
                additionalProperties:
                  type: string
                description: The time of the last line that has been read, by the pod's uid.
                type: object
              task:
                type: string
            required:
            - task
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
