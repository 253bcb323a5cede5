# Policies for differential_admission_policies.rs, which gives each binding its actions and one more label to select.
# A message must not have "; ", by which berth separates messages.
apiVersion: v1
kind: ConfigMap
metadata: {name: registries, namespace: default}
data: {allowed: "registry.example,quay.example"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ceiling, namespace: default}
data: {replicas: "5"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ceiling, namespace: prod}
data: {replicas: "2"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ports, namespace: default, labels: {rule: ports}}
data: {banned: "22"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: images}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  paramKind: {apiVersion: v1, kind: ConfigMap}
  variables:
    - {name: containers, expression: "object.spec.containers + object.spec.?initContainers.orValue([])"}
    - {name: foreign, expression: "variables.containers.filter(c, !(c.image.split('/')[0] in params.data.allowed.split(',')))"}
    - {name: unused, expression: "object.spec.absent"}
  validations:
    - expression: size(variables.foreign) == 0
      messageExpression: "'%d of %s come from elsewhere than %s'.format([size(variables.foreign), variables.containers.map(c, c.name), params.data.allowed])"
    - expression: variables.containers.all(c, c.image.matches(':v?[0-9]') && !c.image.lowerAscii().endsWith('latest'))
      message: "  pin each image  "
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: images}
spec:
  policyName: images
  paramRef: {name: registries, namespace: default, parameterNotFoundAction: Deny}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: versions}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - {name: tags, expression: "object.spec.containers.map(c, c.image.substring(c.image.lastIndexOf(':') + 1))"}
  validations:
    - expression: variables.tags.all(t, !isSemver(t, true) || semver(t, true).compareTo(semver('1.4.0')) >= 0)
      messageExpression: "'too old: ' + variables.tags.filter(t, isSemver(t, true)).map(t, string(semver(t, true).minor())).join('+')"
    - expression: variables.tags.all(t, t.findAll('[0-9]+').map(n, int(n)).isSorted())
      messageExpression: variables.tags[0].find('[a-z]+')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: versions}
spec:
  policyName: versions
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: amounts}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: object.spec.containers.all(c, quantity(c.resources.limits.memory).isLessThan(quantity('2Gi')))
      message: too much memory
    - expression: object.spec.containers.map(c, quantity(c.resources.?requests.?cpu.orValue('0')).asApproximateFloat()).sum() <= 2
      messageExpression: "'%.1f cores'.format([object.spec.containers.map(c, quantity(c.resources.?requests.?cpu.orValue('0')).asApproximateFloat()).max()])"
    - expression: sign(quantity(object.spec.containers[0].resources.?limits.?memory.orValue('1Gi')).sub(quantity('512Mi')).add(1)) > 0
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: amounts}
spec:
  policyName: amounts
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lenient}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  failurePolicy: Ignore
  validations:
    - {expression: "object.metadata.labels.team != 'red'", message: not red}
    - {expression: "object.spec.containers[1].name == 'c0'", message: a second container}
    - {expression: "duration(object.metadata.annotations.ttl) < duration('2h')", message: too long}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: lenient}
spec:
  policyName: lenient
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: security}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: "!object.spec.?hostPID.orValue(false)"
    - expression: object.spec.containers.all(at, c, at == 0 || !has(c.securityContext) || c.securityContext.runAsUser > 999.5)
      messageExpression: object.spec.containers.transformList(at, c, has(c.securityContext), string(at)).join()
    - expression: object.spec.containers.all(c, sets.contains(['CHOWN', 'KILL'], c.?securityContext.?capabilities.?add.orValue([])))
      message: falls back
      messageExpression: "'two\\nlines'"
    - expression: "!object.spec.containers.exists_one(c, sets.intersects(c.?securityContext.?capabilities.?add.orValue([]), ['KILL']))"
      message: also falls back
      messageExpression: "'a' + object.spec.absent"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: security}
spec:
  policyName: security
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: links}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  matchConditions:
    - {name: has-a-link, expression: "object.metadata.?annotations.?link.hasValue()"}
  variables:
    - {name: link, expression: "url(object.metadata.annotations.link)"}
  validations:
    - expression: isURL(object.metadata.annotations.link)
      messageExpression: "'no URL: ' + strings.quote(object.metadata.annotations.link)"
    - expression: variables.link.getScheme() == 'https' && variables.link.getPort() == ''
      messageExpression: "[variables.link.getScheme(), variables.link.getHost(), variables.link.getHostname(), variables.link.getEscapedPath()].join('|')"
    - expression: "!isURL(object.metadata.annotations.link) || size(variables.link.getQuery()) == 0"
      messageExpression: "'%s'.format([variables.link.getQuery()])"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: links}
spec:
  policyName: links
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: addresses}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  variables:
    - {name: peer, expression: "object.metadata.?annotations.?peer.orValue('10.0.0.1')"}
  validations:
    - expression: isCIDR(variables.peer) || ip(variables.peer).isGlobalUnicast() && ip.isCanonical(variables.peer)
      messageExpression: "'%s is of family %d'.format([string(ip(variables.peer)), ip(variables.peer).family()])"
    - expression: "isIP(variables.peer) ? cidr('10.0.0.0/8').containsIP(variables.peer) : cidr('10.0.0.0/8').containsCIDR(variables.peer)"
      messageExpression: "'outside: ' + string(cidr(variables.peer).masked())"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: addresses}
spec:
  policyName: addresses
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: times}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
  variables:
    - {name: end, expression: "timestamp(object.metadata.annotations.since) + duration(object.metadata.annotations.?ttl.orValue('0'))"}
  validations:
    - expression: variables.end < timestamp('2030-01-01T00:00:00Z')
      messageExpression: "'ends %s, on day %d at %d'.format([variables.end, variables.end.getDayOfWeek(), variables.end.getHours('-08:00')])"
    - expression: object.metadata.?annotations.?ttl.optMap(t, duration(t).getMinutes() % 60 == 0).orValue(true)
      messageExpression: "'lasts ' + string(duration(object.metadata.annotations.ttl))"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: times}
spec:
  policyName: times
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: formats}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
  variables:
    - name: fitting
      expression: >-
        ['dns1123Label', 'dns1123LabelPrefix', 'dns1123Subdomain', 'dns1123SubdomainPrefix', 'dns1035Label', 'dns1035LabelPrefix',
         'qualifiedName', 'labelValue', 'uri', 'uuid', 'byte', 'date', 'datetime']
        .filter(name, !format.named(name).value().validate(object.metadata.?annotations.?word.orValue('')).hasValue())
  validations:
    - expression: "'dns1035Label' in variables.fitting"
      messageExpression: "'only ' + variables.fitting.join(' ')"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: formats}
spec:
  policyName: formats
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: labels}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*"], scope: Namespaced}
    excludeResourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [DELETE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: ["*"], operations: ["*"], resources: ["*"], resourceNames: [n1, n2]}
  variables:
    - {name: subject, expression: "object != null ? object : oldObject"}
  validations:
    - expression: has(variables.subject.metadata.labels.team)
      messageExpression: "'%s of %s in %s needs a team'.format([request.operation, request.resource.resource, request.namespace])"
    - expression: variables.subject.metadata.labels.transformMap(k, v, k != 'binding', size(v)).all(k, n, n < 5)
      message: a label is too long
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: labels}
spec:
  policyName: labels
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: named}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services, pods], resourceNames: [n0, n1, n2]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
  validations:
    - {expression: "request.name == 'n0'", messageExpression: "request.kind.kind + ' ' + request.name"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: named}
spec:
  policyName: named
  matchResources:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [services, deployments]}
      - {apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [pods], resourceNames: [n2, n3]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: selected}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
    namespaceSelector: {matchExpressions: [{key: tier, operator: Exists}]}
    objectSelector: {matchExpressions: [{key: team, operator: Exists}, {key: team, operator: NotIn, values: [blue]}]}
  validations:
    - expression: namespaceObject.metadata.labels.tier == object.metadata.labels.team || object.kind == 'Service'
      messageExpression: namespaceObject.metadata.name + ' is ' + namespaceObject.metadata.?annotations.?owner.orValue('unowned')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: selected}
spec:
  policyName: selected
  matchResources:
    namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [dev]}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gated}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  matchConditions:
    - {name: not-red, expression: "object.metadata.labels.team != 'red'"}
    - {name: not-prod, expression: "request.namespace != 'prod'"}
  validations:
    - {expression: "object.spec.type != 'LoadBalancer'", message: use the gateway}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gated}
spec:
  policyName: gated
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gated-leniently}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  failurePolicy: Ignore
  matchConditions:
    - {name: not-red, expression: "object.metadata.labels.team != 'red'"}
  validations:
    - {expression: "object.spec.type == 'ClusterIP'", message: stay inside}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gated-leniently}
spec:
  policyName: gated-leniently
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: ports}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConditions:
    - {name: has-a-list, expression: "has(params.data.banned) && object.metadata.labels.team != 'red'"}
  validations:
    - expression: object.spec.ports.map(p, string(p.port)).indexOf(params.data.banned) < 0
      messageExpression: "'%s bans port %x'.format([params.metadata.name, int(params.data.banned)])"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: ports}
spec:
  policyName: ports
  paramRef: {selector: {matchLabels: {rule: ports}}, namespace: default, parameterNotFoundAction: Deny}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: replicas}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
  paramKind: {apiVersion: v1, kind: ConfigMap}
  validations:
    - expression: object.spec.replicas <= int(params.data.replicas)
      messageExpression: "'at most ' + params.data.replicas + ' in ' + params.metadata.namespace"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: replicas}
spec:
  policyName: replicas
  paramRef: {name: ceiling, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: changes}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods, services]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [deployments]}
  validations:
    - expression: object == null || !has(oldObject.metadata) || object.metadata.labels[?'team'] == oldObject.metadata.labels[?'team']
      messageExpression: "'the team was ' + oldObject.metadata.labels.team"
    - expression: request.operation != 'DELETE' || oldObject.metadata.labels.?team != optional.of('red')
      message: red ones stay
    - expression: object == null || type(object.spec.?replicas.orValue('')) == string || object.spec.replicas >= oldObject.?spec.?replicas.orValue(2)
      message: too few replicas
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: changes}
spec:
  policyName: changes
