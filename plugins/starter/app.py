"""Keeps a pod in its zone, and spreads pods."""

from berth_sdk import Node, Plugin, Pod, Refuse, export


class Zones(Plugin):
    # A plugin sees only the node labels that it names.
    node_labels = ("zone",)

    def score(self, pod: Pod, node: Node) -> float:
        zone = pod.labels.get("zone")
        if zone is not None and node.labels.get("zone") != zone:
            raise Refuse("in another zone")
        return 100 / (node.pods + 1)


export(Zones, globals())
