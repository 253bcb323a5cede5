"""What the admission hooks see, and what they answer."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .placement import Amounts, Context, Requirement

# A sidecar is an init container with restartPolicy: Always.
ContainerRole = Literal["Init", "Sidecar", "App"]


@dataclass(frozen=True)
class Requirements:
    """Requests and limits as they are written."""

    requests: Amounts = field(default_factory=dict)
    limits: Amounts = field(default_factory=dict)


@dataclass(frozen=True)
class Container:
    name: str
    image: str
    role: ContainerRole
    resources: Requirements


@dataclass(frozen=True)
class Requester:
    name: str
    groups: list[str]


@dataclass(frozen=True)
class Review:
    """A pod on its way in, with the changes of earlier policies applied."""

    context: Context
    namespace: str
    namespace_labels: dict[str, str]
    # Its generateName while it has no name.
    name: str
    workload: str
    labels: dict[str, str]
    annotations: dict[str, str]
    # Init containers and sidecars in their order, then app containers.
    containers: list[Container]
    # spec.resources.
    pod_resources: Requirements
    # The whole object.
    pod: dict[str, Any]
    requester: Requester
    dry_run: bool


@dataclass(frozen=True)
class AddContainer:
    container: dict[str, Any]
    role: ContainerRole = "Sidecar"
    # Whether it goes before the others in its list.
    first: bool = False


@dataclass(frozen=True)
class AddVolume:
    volume: dict[str, Any]


@dataclass(frozen=True)
class AddMount:
    container: str
    volume_mount: dict[str, Any]
    overwrite: bool = False


@dataclass(frozen=True)
class AddEnv:
    container: str
    env_var: dict[str, Any]
    overwrite: bool = False


@dataclass(frozen=True)
class AddLabel:
    key: str
    value: str
    overwrite: bool = False


@dataclass(frozen=True)
class AddAnnotation:
    key: str
    value: str
    overwrite: bool = False


@dataclass(frozen=True)
class AddToleration:
    toleration: dict[str, Any]


@dataclass(frozen=True)
class RequireNodes:
    """Added to every term of the required node affinity, so it only narrows."""

    requirements: list[Requirement]


@dataclass(frozen=True)
class PreferNodes:
    # From 1 to 100.
    weight: int
    requirements: list[Requirement]


@dataclass(frozen=True)
class SetScheduler:
    name: str


# What the pod already has is left alone, unless overwrite is set.
Change = (
    AddContainer
    | AddVolume
    | AddMount
    | AddEnv
    | AddLabel
    | AddAnnotation
    | AddToleration
    | RequireNodes
    | PreferNodes
    | SetScheduler
)


@dataclass(frozen=True)
class Run:
    """What one container used in one finished run, or a service in one period."""

    ended_at: int
    duration_ms: int
    granted: Requirements
    peak: Amounts
    # Whether it was killed, so that its peak understates its need.
    out_of_memory: bool


@dataclass(frozen=True)
class Bounds:
    """What one container may be given, by LimitRanges and by the largest node."""

    min: Amounts
    max: Amounts
    max_ratio: dict[str, float]
    largest_node: Amounts


@dataclass(frozen=True)
class Sizing:
    """New amounts for one container. Those that are not listed stay."""

    container: str
    resources: Requirements
    reason: str = ""
    # Whether to report the amounts and leave the pod as it is.
    advice_only: bool = False


@dataclass(frozen=True)
class ObjectReview:
    """An object of any kind on its way in."""

    context: Context
    operation: Literal["Create", "Update", "Delete"]
    # Empty for the core group.
    group: str
    kind: str
    namespace: str
    name: str
    workload: str
    # The first is None in a deletion, and the second in a creation.
    object: dict[str, Any] | None
    old_object: dict[str, Any] | None
    namespace_object: dict[str, Any] | None
    # Kubernetes' AdmissionRequest, without uid, object and oldObject.
    request: dict[str, Any]
    requester: Requester
    dry_run: bool


# A list is a JSON Patch (RFC 6902), and a dict is a JSON Merge Patch (RFC 7386).
Patch = list[dict[str, Any]] | dict[str, Any]
