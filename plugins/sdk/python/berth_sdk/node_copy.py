"""The plugin's copy of the nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from . import arguments
from .placement import Assignment, Fact, Node, Pod, Reading, Resident
from .wire import Wire


class NodeCopy:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.by_id: dict[int, Node] = {}

    def update(self, removed: list[int], shapes: list[Any], loads: list[Any]) -> None:
        for gone in removed:
            self.by_id.pop(gone, None)
        has_new_ids = any(shape.id not in self.by_id for shape in shapes)
        for shape in shapes:
            self.by_id[shape.id] = Node(
                name=shape.name,
                labels=dict(shape.labels),
                cpu_milli=shape.allocatable.cpu_milli,
                memory_bytes=shape.allocatable.memory_bytes,
                max_pods=shape.max_pods,
                other_allocatable=arguments.amounts(shape.allocatable.other),
                id=shape.id,
            )
        if has_new_ids:
            # A replay's instance has another history, and must see the same order.
            self.by_id = dict(sorted(self.by_id.items()))
        for load in loads:
            node = self.by_id[load.id]
            self.by_id[load.id] = replace(
                node,
                pods=load.pods,
                free_cpu_milli=node.cpu_milli - load.requested.cpu_milli,
                free_memory_bytes=node.memory_bytes - load.requested.memory_bytes,
                gpu_free_milli=tuple(load.gpu_free_milli),
                other_requested=arguments.amounts(load.requested.other),
                residents=tuple(map(arguments.resident, load.residents)),
                busy_until=load.busy_until,
            )

    def assignment(self, given: Any) -> Assignment:
        return Assignment(
            arguments.pod(self.wire, given.pod),
            self.by_id.get(given.node),
            arguments.gpu_indices(given.gpus),
        )

    def fact(self, given: Any) -> Fact:
        def reading(subject: Any, written: Any) -> Reading:
            case, about = self.wire.case(subject)
            _, value = self.wire.case(written)
            if case == "Named":
                return Reading(value, key=about)
            node, gpu = about if case == "Gpu" else (about, None)
            return Reading(value, node=self.by_id[node].name, gpu=gpu)

        readings = [reading(subject, value) for subject, value in given.readings]
        return Fact(given.name, given.read_at, readings)

    @contextmanager
    def assuming(self, what_if: Any, lists_residents: bool) -> Iterator[None]:
        """Changes the nodes to what they would be, and then puts them back."""
        real: dict[int, Node] = {}
        for sign, all_given in [(-1, what_if.removed), (1, what_if.added)]:
            for on in map(self.assignment, all_given):
                if on.node is None:
                    continue
                real.setdefault(on.node.id, on.node)
                residents = [own for own in on.node.residents if own.uid != on.pod.uid]
                # Another team's pod has no uid.
                if sign == 1 and lists_residents and on.pod.uid:
                    residents.append(_resident(on))
                counted = _counting(on.node, on.pod, on.gpus, sign)
                self.by_id[on.node.id] = replace(counted, residents=tuple(residents))
        try:
            yield
        finally:
            self.by_id.update(real)


def _counting(node: Node, pod: Pod, gpus: tuple[int, ...], sign: int) -> Node:
    """With the pod added to its load, or with a sign of -1 taken away."""
    requested = dict(node.other_requested)
    for name, amount in pod.other_requests.items():
        requested[name] = max(0, requested.get(name, 0) + sign * amount)
    milli_each = pod.gpu_milli // max(1, pod.gpu_count)
    return replace(
        node,
        pods=node.pods + sign,
        free_cpu_milli=node.free_cpu_milli - sign * pod.cpu_milli,
        free_memory_bytes=node.free_memory_bytes - sign * pod.memory_bytes,
        gpu_free_milli=tuple(
            min(1000, max(0, free - sign * milli_each)) if index in gpus else free
            for index, free in enumerate(node.gpu_free_milli)
        ),
        other_requested=requested,
    )


def _resident(on: Assignment) -> Resident:
    pod = on.pod
    return Resident(
        uid=pod.uid,
        namespace=pod.namespace,
        workload=pod.workload,
        gang=pod.gang,
        role=pod.role,
        labels=pod.labels,
        priority=pod.priority,
        cpu_milli=pod.cpu_milli,
        memory_bytes=pod.memory_bytes,
        gpu_milli=pod.gpu_milli,
        other_requests=pod.other_requests,
        gpus=on.gpus,
        # Later than anything that was measured.
        since=2**64 - 1,
        ends_by=None,
    )
