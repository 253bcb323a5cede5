# `berth plugin test` runs these.
nodes:
  - {name: east-1, labels: {zone: east}}
  - {name: west-1, labels: {zone: west}}
cases:
  - name: a pod stays in its zone
    pod: {labels: {zone: west}}
    expect: {node: west-1}
  - name: it waits if its zone has no node
    pod: {labels: {zone: north}}
    expect: {waits: in another zone}
  - name: the node with fewer pods wins
    running: [{node: west-1}]
    expect: {node: east-1}
