openapi: 3.0.3
info:
  title: berth
  version: v1
  description: >-
    The HTTP API of `berth serve`. A route's tags say whether a local daemon serves it, a replica on
    a cluster, or both. Each daemon gives its own part at /openapi.json.
  license: {name: Apache-2.0}
tags: [{name: local}, {name: cluster}]
security: [{bearer: []}]
paths:
  /healthz:
    get:
      operationId: checkHealth
      tags: [local, cluster]
      summary: Whether the daemon answers
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
  /readyz:
    get:
      operationId: checkReadiness
      tags: [cluster]
      summary: Whether the watches have synced and the policies have loaded
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        "503": {$ref: "#/components/responses/Text"}
  /metrics:
    get:
      operationId: readMetrics
      tags: [cluster]
      summary: The replica's metrics
      security: []
      responses:
        "200":
          description: In the OpenMetrics format
          content: {application/openmetrics-text: {schema: {type: string}}}
  /openapi.json:
    get:
      operationId: describe
      tags: [local, cluster]
      summary: This document
      security: []
      responses:
        "200":
          description: With this daemon's routes
          content: {application/json: {schema: {type: object, required: [openapi, paths]}}}
  /api/v1/objects:
    post:
      operationId: applyObject
      tags: [local]
      summary: Create or change an object of up to 1 MiB and 64 levels
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Object"}
            example: {apiVersion: berth.dev/v1, kind: ClusterPolicy, metadata: {name: pack}, spec: {plugin: {bundled: binpack}}}
      responses:
        "200":
          description: It is stored
          content:
            application/json:
              schema:
                type: object
                required: [name, outcome, warnings]
                properties:
                  name: {type: string}
                  outcome: {type: string, enum: [created, configured, unchanged]}
                  warnings: {$ref: "#/components/schemas/Lines"}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/objects/{kind}:
    get:
      operationId: listObjects
      tags: [local]
      summary: List a kind, in all namespaces unless one is given
      parameters: [{$ref: "#/components/parameters/Kind"}, {$ref: "#/components/parameters/Namespace"}]
      responses:
        "200":
          description: As kubectl prints a list
          content: {application/json: {schema: {$ref: "#/components/schemas/List"}}}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/objects/{kind}/{name}:
    parameters:
      - $ref: "#/components/parameters/Kind"
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/Namespace"
    get:
      operationId: readObject
      tags: [local]
      summary: Read an object
      responses:
        "200":
          description: With its status
          content: {application/json: {schema: {$ref: "#/components/schemas/Object"}}}
        4XX: {$ref: "#/components/responses/Failure"}
    patch:
      operationId: patchObject
      tags: [local]
      summary: Apply a JSON merge patch of up to 1 MiB
      requestBody:
        required: true
        content: {application/json: {schema: {type: object}}}
      responses:
        "204": {description: It is stored}
        4XX: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteObject
      tags: [local]
      summary: Delete an object
      parameters:
        - {name: gracePeriodSeconds, in: query, description: Between SIGTERM and SIGKILL, schema: {type: integer, minimum: 0}}
      responses:
        "204": {description: A running pod stays until its processes have ended}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/pods/{name}/explanation:
    get:
      operationId: explainPod
      tags: [local, cluster]
      summary: Why a pod is where it is, or why it waits
      description: On a cluster the caller needs `get` on the pod.
      parameters: [{$ref: "#/components/parameters/Name"}, {$ref: "#/components/parameters/Namespace"}]
      responses:
        "200":
          description: What `berth explain -o json` prints
          content: {application/json: {schema: {$ref: "#/components/schemas/PodExplanation"}}}
        4XX: {$ref: "#/components/responses/Failure"}
        5XX: {$ref: "#/components/responses/Failure"}
  /api/v1/pods/{name}/log:
    get:
      operationId: readLog
      tags: [local]
      summary: A container's output
      parameters:
        - $ref: "#/components/parameters/Name"
        - $ref: "#/components/parameters/Namespace"
        - {name: container, in: query, description: The first app container by default, schema: {type: string}}
        - {name: follow, in: query, description: Go on until it ends, schema: {type: boolean}}
        - {name: previous, in: query, description: Of the run before the last restart, schema: {type: boolean}}
        - {name: tail, in: query, description: Begin this many lines from the end, schema: {type: integer, minimum: 0}}
      responses:
        "200": {$ref: "#/components/responses/Text"}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/taskrecords/{name}/logs:
    get:
      operationId: listKeptLogs
      tags: [local]
      summary: The logs that berth has kept of a Task's pods that are gone, by the name of its record
      parameters:
        - $ref: "#/components/parameters/Name"
        - $ref: "#/components/parameters/Namespace"
      responses:
        "200":
          description: By attempt, and then by rank
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items:
                    type: array
                    items:
                      type: object
                      required: [attempt, rank, bytes]
                      properties: {attempt: {type: integer}, rank: {type: integer}, bytes: {type: integer}}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/taskrecords/{name}/logs/{attempt}/{rank}:
    get:
      operationId: readKeptLog
      tags: [local]
      summary: One of those logs
      parameters:
        - $ref: "#/components/parameters/Name"
        - $ref: "#/components/parameters/Namespace"
        - {name: attempt, in: path, required: true, schema: {type: integer, minimum: 0, maximum: 4294967295}}
        - {name: rank, in: path, required: true, schema: {type: integer, minimum: 0, maximum: 4294967295}}
      responses:
        "200": {$ref: "#/components/responses/Text"}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/tasks/{name}/folder:
    put:
      operationId: sendFolder
      tags: [local]
      summary: Send the archive that a Task's `spec.folder` stands for
      parameters:
        - $ref: "#/components/parameters/Name"
        - $ref: "#/components/parameters/Namespace"
      requestBody:
        required: true
        description: A tar archive with gzip, of as many bytes as the Task says and at most 16 MiB
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "204": {description: It is stored}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/estimate:
    post:
      operationId: estimateStart
      tags: [local]
      summary: When a pod or a Task would start, or whether a Reservation can be kept
      description: Nothing is created.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Object"}
            example: {apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: main, image: "web:1"}]}}
      responses:
        "200":
          description: What `berth apply --dry-run` prints
          content: {application/json: {schema: {type: object, required: [message], properties: {message: {type: string}}}}}
        4XX: {$ref: "#/components/responses/Failure"}
        5XX: {$ref: "#/components/responses/Failure"}
  /api/v1/admit:
    post:
      operationId: previewAdmission
      tags: [local, cluster]
      summary: What admission would do to up to 100 workloads, in up to 1 MiB
      description: Nothing is created. On a cluster the caller needs `create` on each workload.
      parameters: [{$ref: "#/components/parameters/Namespace"}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Object"}
            example: {apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: main, image: "web:1"}]}}
          application/yaml: {schema: {$ref: "#/components/schemas/Object"}}
      responses:
        "200":
          description: What `berth admit -o json` prints, a pod for each admitted workload
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/List"
                  - type: object
                    required: [refused, warnings, skipped, workloads]
                    properties:
                      refused: {type: array, items: {type: object, required: [reason]}}
                      warnings: {$ref: "#/components/schemas/Lines"}
                      skipped: {type: array, items: {type: object, required: [kind, name, reason]}}
                      objects:
                        type: array
                        description: The workloads themselves, where a policy names their kind
                        items: {type: object, required: [admitted, steps]}
                      workloads:
                        type: array
                        items:
                          type: object
                          required: [admitted, steps]
                          properties:
                            admitted: {type: boolean}
                            steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        4XX: {$ref: "#/components/responses/Failure"}
        5XX: {$ref: "#/components/responses/Failure"}
  /api/v1/plugins:
    post:
      operationId: pushPlugin
      tags: [local]
      summary: Store a component of up to 32 MiB
      requestBody:
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: It is stored
          content:
            application/json:
              schema:
                type: object
                required: [sha256, problem]
                properties:
                  sha256: {type: string, pattern: "^[0-9a-f]{64}$"}
                  problem: {type: string, nullable: true, description: Why no policy will be able to load it}
        4XX: {$ref: "#/components/responses/Failure"}
  /api/v1/inventory:
    get:
      operationId: readInventory
      tags: [cluster]
      summary: What this replica counts on each node
      description: The caller needs `list` on all pods.
      responses:
        "200":
          description: By the node's name
          content:
            application/json:
              schema:
                type: object
                additionalProperties:
                  type: object
                  required: [allocatable, requested, gpu_free_milli, pods]
                  properties:
                    allocatable: {$ref: "#/components/schemas/Amounts"}
                    requested: {$ref: "#/components/schemas/Amounts"}
                    gpu_free_milli: {type: array, nullable: true, items: {type: integer}, description: Of each managed GPU}
                    pods: {type: array, items: {type: string}, description: Their uids}
        4XX: {$ref: "#/components/responses/Failure"}
        5XX: {$ref: "#/components/responses/Failure"}
  /api/v1/observations:
    get:
      operationId: listObservations
      tags: [cluster]
      summary: Where `berth serve --observe` differed from other schedulers
      description: The caller needs `list` on all pods.
      responses:
        "200":
          description: As `berth observations -o json` prints them
          content: {application/json: {schema: {type: array, items: {type: object, required: [verdict]}}}}
        4XX: {$ref: "#/components/responses/Failure"}
        5XX: {$ref: "#/components/responses/Failure"}
components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: The file `token` of a local daemon's data folder, or any token of the cluster.
  parameters:
    Kind: {name: kind, in: path, required: true, description: "Singular, plural or short", schema: {type: string}, example: clusterpolicies}
    Name: {name: name, in: path, required: true, schema: {type: string}, example: pack}
    Namespace: {name: namespace, in: query, description: For a name it is `default` by default, schema: {type: string}}
  responses:
    Text:
      description: Plain text
      content: {text/plain: {schema: {type: string}}}
    Failure:
      description: The cause, and what to do
      content:
        application/json:
          schema: {type: object, required: [message], properties: {message: {type: string}}}
  schemas:
    Lines: {type: array, items: {type: string}}
    Amounts:
      type: object
      description: By resource. CPU is in millicores, and memory in bytes.
      additionalProperties: {type: integer}
    Object:
      type: object
      description: As in Kubernetes. `berth crds` prints the schemas of berth's own kinds.
      required: [apiVersion, kind, metadata]
      properties:
        apiVersion: {type: string}
        kind: {type: string}
        metadata: {type: object, properties: {name: {type: string}, namespace: {type: string}}}
    List:
      type: object
      required: [apiVersion, kind, items]
      properties:
        apiVersion: {type: string, enum: [v1]}
        kind: {type: string, enum: [List]}
        items: {type: array, items: {$ref: "#/components/schemas/Object"}}
    Step:
      type: object
      description: What one hook of one policy did
      required: [policy, sha256, hook]
      properties:
        policy: {type: string}
        sha256: {type: string}
        hook: {type: string}
        changes: {$ref: "#/components/schemas/Lines"}
        advice: {$ref: "#/components/schemas/Lines"}
        warning: {type: string}
        refusal: {type: string}
        failure: {type: string}
        recorded: {type: string}
        exception: {type: string}
    PodExplanation:
      type: object
      required: [namespace, name, node, gpus, admission, decision]
      properties:
        namespace: {type: string}
        name: {type: string}
        node: {type: string, nullable: true}
        gpus: {type: array, items: {type: integer}}
        admission: {type: array, items: {$ref: "#/components/schemas/Step"}}
        estimate:
          type: object
          nullable: true
          required: [likely_start, latest_start, waits_behind]
          properties:
            likely_start: {type: string, format: date-time}
            latest_start: {type: string, format: date-time, nullable: true}
            waits_behind: {type: string, nullable: true}
        decision:
          type: object
          nullable: true
          required: [nodes, removed, best, policies]
          properties:
            reason: {type: string, description: Why it waits}
            nodes: {type: integer}
            removed:
              type: array
              items:
                type: object
                required: [reason, nodes]
                properties: {reason: {type: string}, policy: {type: string}, nodes: {type: integer}}
            best:
              type: array
              description: The chosen node, then the runners-up
              items:
                type: object
                required: [node, total, scores]
                properties:
                  node: {type: string}
                  total: {type: number}
                  scores:
                    type: array
                    items:
                      type: object
                      required: [by, score, weight]
                      properties: {by: {type: string}, score: {type: number}, weight: {type: number}}
            policies:
              type: array
              items:
                type: object
                required: [policy, sha256]
                properties: {policy: {type: string}, sha256: {type: string}, failure: {type: string}}
