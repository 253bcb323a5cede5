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
                description: Has no effect.
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
                    description: Has no effect.
                    type: string
                  sha256:
                    description: A pushed plugin.
                    pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give either bundled or sha256
                  rule: "has(self.bundled) ? !has(self.sha256) && !has(self.from) : has(self.sha256)"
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
            required:
            - plugin
            type: object
          status:
            properties:
              activeSha256:
                description: The plugin that serves.
                type: string
              activeSpec:
                description: The last spec that loaded, which serves until another does.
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
              failures:
                type: integer
              hooks:
                items:
                  type: string
                type: array
              lastFailure:
                type: string
              observedGeneration:
                type: integer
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
                description: Has no effect.
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
                    description: Has no effect.
                    type: string
                  sha256:
                    description: A pushed plugin.
                    pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give either bundled or sha256
                  rule: "has(self.bundled) ? !has(self.sha256) && !has(self.from) : has(self.sha256)"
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
            required:
            - plugin
            type: object
          status:
            properties:
              activeSha256:
                description: The plugin that serves.
                type: string
              activeSpec:
                description: The last spec that loaded, which serves until another does.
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
              failures:
                type: integer
              hooks:
                items:
                  type: string
                type: array
              lastFailure:
                type: string
              observedGeneration:
                type: integer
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
                    description: bundled, pushed, a bundled plugin's name, or sha256:HEX.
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
