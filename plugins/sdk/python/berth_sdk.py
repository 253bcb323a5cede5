"""Write berth plugins in Python: subclass Plugin, and call export."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from componentize_py_types import Err
from wit_world.exports import lifecycle, place, validate
from wit_world.imports import types


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    workload: str
    tenant: str
    labels: dict[str, str]
    annotations: dict[str, str]
    priority: int
    cpu_milli: int
    memory_bytes: int
    gpu_milli: int
    gang: str = ""
    role: str = ""
    rank: int | None = None
    user: str = ""
    time_limit_ms: int | None = None


@dataclass(frozen=True)
class Node:
    name: str
    labels: dict[str, str]
    cpu_milli: int
    memory_bytes: int
    pods: int = 0
    free_cpu_milli: int = 0
    free_memory_bytes: int = 0
    gpu_free_milli: tuple[int, ...] = ()


class Refuse(Exception):
    """Turns a node or a pod down. retry_at is in Unix milliseconds."""

    def __init__(self, reason: str, retry_at: int | None = None) -> None:
        super().__init__(reason)
        self.retry_at = retry_at


class Plugin:
    """Override score, validate or both."""

    version = "0.1.0"
    node_labels: Sequence[str] = ()

    def __init__(self, settings: dict[str, Any]) -> None:
        """Raise ValueError for settings that cannot be used."""
        self.settings = settings

    def score(self, pod: Pod, node: Node) -> float:
        """From 0 to 100, for a node that the pod fits. Raise Refuse to rule it out."""
        raise NotImplementedError

    def validate(self, pod: dict[str, Any]) -> str | None:
        """Gets the whole Pod object. Return a warning or None, or raise Refuse."""
        raise NotImplementedError


def _pod(given: Any) -> Pod:
    return Pod(
        given.namespace,
        given.name,
        given.workload,
        given.tenant,
        dict(given.labels),
        dict(given.annotations),
        given.priority,
        given.requests.cpu_milli,
        given.requests.memory_bytes,
        given.gpus.count * given.gpus.milli_each,
        given.gang,
        # A project may still hold version 1.0.0 of the contract.
        getattr(given, "role", ""),
        getattr(given, "rank", None),
        getattr(given, "user", ""),
        getattr(given, "time_limit_ms", None),
    )


def _with(node: Node, assignment: Any, sign: int) -> Node:
    pod = assignment.pod
    return replace(
        node,
        pods=node.pods + sign,
        free_cpu_milli=node.free_cpu_milli - sign * pod.requests.cpu_milli,
        free_memory_bytes=node.free_memory_bytes - sign * pod.requests.memory_bytes,
        gpu_free_milli=tuple(
            free - sign * pod.gpus.milli_each * (assignment.gpus >> index & 1)
            for index, free in enumerate(node.gpu_free_milli)
        ),
    )


class _Guest:
    """All of the contract's interfaces. The runtime makes one object for each."""

    kind: type[Plugin]
    summary: str
    plugin: Plugin
    nodes: dict[int, Node]

    def describe(self) -> Any:
        return lifecycle.Description(
            self.kind.__name__, self.kind.version, self.summary, None
        )

    def configure(self, settings: str) -> Any:
        try:
            _Guest.plugin, _Guest.nodes = self.kind(json.loads(settings)), {}
        except ValueError as problem:
            raise Err(str(problem)) from None
        idle = [
            hook
            for hook, method in [("place", "score"), ("validate", "validate")]
            if getattr(self.kind, method) is getattr(Plugin, method)
        ]
        return lifecycle.Needs(list(self.plugin.node_labels), False, idle, [])

    def update(self, removed: list[int], shapes: list[Any], loads: list[Any]) -> None:
        for gone in removed:
            self.nodes.pop(gone, None)
        for shape in shapes:
            has = shape.allocatable
            self.nodes[shape.id] = Node(
                shape.name, dict(shape.labels), has.cpu_milli, has.memory_bytes
            )
        for load in loads:
            node = self.nodes[load.id]
            self.nodes[load.id] = replace(
                node,
                pods=load.pods,
                free_cpu_milli=node.cpu_milli - load.requested.cpu_milli,
                free_memory_bytes=node.memory_bytes - load.requested.memory_bytes,
                gpu_free_milli=tuple(load.gpu_free_milli),
            )

    def place(self, _: Any, given: Any, candidates: list[int], what_if: Any) -> Any:
        assumed: dict[int, Node] = {}
        for sign, assignments in [(-1, what_if.removed), (1, what_if.added)]:
            for each in assignments:
                if node := assumed.get(each.node, self.nodes.get(each.node)):
                    assumed[each.node] = _with(node, each, sign)
        pod, scores = _pod(given), []
        refusals: dict[tuple[str, int | None], list[int]] = {}
        for at in candidates:
            try:
                score = self.plugin.score(pod, assumed.get(at) or self.nodes[at])
            except Refuse as refusal:
                refusals.setdefault((str(refusal), refusal.retry_at), []).append(at)
                score = 0
            scores.append(float(score))
        refused = [place.Refused(types.Refusal(*k), v) for k, v in refusals.items()]
        return place.Ranking(scores, [], refused)

    def validate(self, review: Any) -> Any:
        try:
            warning = self.plugin.validate(json.loads(review.pod_json))
        except Refuse as refusal:
            return validate.Verdict_Refuse(str(refusal))
        return validate.Verdict_Warn(warning) if warning else validate.Verdict_Allow()


def export(kind: type[Plugin], module: dict[str, Any]) -> None:
    """Makes the class the component's plugin. Pass globals() of app.py."""
    _Guest.kind, _Guest.summary = kind, (module.get("__doc__") or "").strip()
    module.update(dict.fromkeys(["Lifecycle", "Nodes", "Place", "Validate"], _Guest))
