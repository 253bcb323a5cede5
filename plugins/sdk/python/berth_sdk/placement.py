"""What the placement hooks see. Times are in Unix milliseconds."""

from dataclasses import dataclass, field
from typing import Literal

# By the resource's name: millicores for cpu, and bytes or whole units for any other.
Amounts = dict[str, int]


@dataclass(frozen=True)
class Context:
    """The inputs of every decision. time.time() gives the same time."""

    time: int
    seed: int


@dataclass(frozen=True)
class Requirement:
    """A condition on one node label, as in Kubernetes' node selector."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pod:
    """A pod that has been admitted."""

    namespace: str
    name: str
    # What its replicas have in common, such as Deployment/web.
    workload: str
    tenant: str
    labels: dict[str, str]
    annotations: dict[str, str]
    priority: int
    cpu_milli: int
    memory_bytes: int
    # Thousandths of a GPU, on all its devices together.
    gpu_milli: int
    gang: str = ""
    role: str = ""
    rank: int | None = None
    user: str = ""
    time_limit_ms: int | None = None
    uid: str = ""
    # How many distinct devices it needs.
    gpu_count: int = 0
    other_requests: Amounts = field(default_factory=dict)
    # How many pods start together with it, itself included.
    gang_size: int = 1
    # Its node selector and required node affinity, which the host has applied.
    node_terms: list[list[Requirement]] = field(default_factory=list)


@dataclass(frozen=True)
class Resident:
    """A pod on a node. Its fields are as in Pod."""

    uid: str
    namespace: str
    workload: str
    gang: str
    role: str
    labels: dict[str, str]
    priority: int
    cpu_milli: int
    memory_bytes: int
    gpu_milli: int
    other_requests: Amounts
    # The indices of its devices.
    gpus: tuple[int, ...]
    # When it was placed, and when its time limit runs out.
    since: int
    ends_by: int | None


@dataclass(frozen=True)
class Node:
    """A node and what runs on it."""

    name: str
    # Only those that Plugin.node_labels names.
    labels: dict[str, str]
    # What pods may use in all.
    cpu_milli: int
    memory_bytes: int
    pods: int = 0
    free_cpu_milli: int = 0
    free_memory_bytes: int = 0
    gpu_free_milli: tuple[int, ...] = ()
    max_pods: int = 110
    other_allocatable: Amounts = field(default_factory=dict)
    other_requested: Amounts = field(default_factory=dict)
    # Empty unless Plugin.needs_residents is set.
    residents: tuple[Resident, ...] = ()
    # When the last time limit of its pods runs out, apart from daemons. It is 0 with no
    # such pods, and None if one of them has no limit.
    busy_until: int | None = 0
    # The host's number for it.
    id: int = 0


@dataclass(frozen=True)
class Assignment:
    """A pod on a node, which is None if it is gone or hidden from a team's policy."""

    pod: Pod
    node: Node | None
    gpus: tuple[int, ...] = ()


@dataclass(frozen=True)
class Event:
    """A pod was bound to its node, or has left it."""

    assignment: Assignment
    is_released: bool


@dataclass(frozen=True)
class Member:
    """One pod of a gang, and the nodes that it fits by itself."""

    pod: Pod
    candidates: list[Node]
    # Whether it cannot share a node with another such member, as for a host port.
    stays_apart: bool = False


class Version(str):
    """The value of a device's attribute that is a semantic version."""


@dataclass(frozen=True)
class Supply:
    """Something of which a device has only so much, in thousandths."""

    name: str
    total: int
    free: int


@dataclass(frozen=True)
class Device:
    """One that a pod's ResourceClaims could get."""

    driver: str
    pool: str
    name: str
    attributes: dict[str, bool | int | str]
    capacity: list[Supply]
    # For a partition, those of its card.
    counters: list[Supply]


@dataclass(frozen=True)
class DeviceRequest:
    """One request of one claim. Its candidates are positions among the devices."""

    claim: str
    name: str
    count: int
    candidates: list[int]


@dataclass(frozen=True)
class Reading:
    """One value of a fact: about a node by its name, one of its GPUs, or under a key."""

    value: float | str
    node: str | None = None
    gpu: int | None = None
    key: str | None = None


@dataclass(frozen=True)
class Fact:
    """One source that the policy declares. Its readings replace all earlier ones."""

    name: str
    read_at: int | None
    readings: list[Reading]
