"""The class that a plugin extends, with a method for each hook."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

from .admission import Bounds, Change, ObjectReview, Patch, Review, Run, Sizing
from .placement import (
    Assignment,
    Context,
    Device,
    DeviceRequest,
    Event,
    Fact,
    Member,
    Node,
    Pod,
)
from .queue import Balance, Offer, Victim, WaitingTask, WaitingWorkload


class Refuse(Exception):
    """Turns a node, a gang or an object down. retry_at is in Unix milliseconds.

    Give retry_at for any wait that another node would not end, so that autoscalers add none.
    """

    def __init__(self, reason: str, retry_at: int | None = None) -> None:
        super().__init__(reason)
        self.retry_at = retry_at


class Plugin:
    """Override the hooks that you want. The same inputs must give the same answer."""

    version = "0.1.0"
    # The keys of the labels that nodes are to have. One ending in * is a prefix.
    node_labels: Sequence[str] = ()
    # Whether nodes are to list their pods.
    needs_residents = False
    # The names of facts without which the policy does not load.
    needs_facts: Sequence[str] = ()
    # Hooks of the contract that have nothing to do under these settings, such as "validate".
    idle_hooks: Sequence[str] = ()
    # A promise that the answer for a node follows from that node and the pod alone, and not
    # from the pod's name or uid, the time or the seed. For the next replica, the host then
    # asks about only a few nodes.
    has_local_scores = False

    def __init__(self, settings: dict[str, Any]) -> None:
        """Raise ValueError for settings that cannot be used."""
        self.settings = settings

    # Admission. Each call gets a fresh instance, and may raise Refuse.

    def inject(self, review: Review) -> list[Change]:
        """Adds to a pod. The changes are applied in order, all or none."""
        raise NotImplementedError

    def mutate(self, review: ObjectReview) -> Patch | None:
        """Changes any field of any kind. It must have nothing to change in its own result."""
        raise NotImplementedError

    def size(
        self, review: Review, usage: dict[str, list[Run]], bounds: Bounds
    ) -> list[Sizing]:
        """Sets requests and limits. usage has each container's runs, the oldest first."""
        raise NotImplementedError

    def validate(self, pod: dict[str, Any]) -> str | None:
        """Gets the whole Pod object, after every change. Return a warning or None.

        Only raising Refuse refuses the pod. False means no warning.
        """
        raise NotImplementedError

    def validate_review(self, review: Review) -> str | None:
        """Override this in place of validate to see who asks, and the namespace's labels."""
        return self.validate(review.pod)

    def validate_object(self, review: ObjectReview) -> str | None:
        """Judges an object of any kind. Return a warning or None."""
        raise NotImplementedError

    # Placement. These run on one warm instance, which holds a copy of the nodes.

    def before_scoring(
        self, context: Context, pod: Pod, nodes: Collection[Node]
    ) -> None:
        """Called once for each pod, for the work that all its candidates share."""

    def score(self, pod: Pod, node: Node) -> float:
        """From 0 to 100, for a node that the pod fits. Raise Refuse to rule it out."""
        return 0

    def choose_gpus(self, pod: Pod, node: Node) -> Iterable[int]:
        """The indices of as many devices as the pod needs, or none for the host's choice."""
        return ()

    def place_group(
        self,
        context: Context,
        members: list[Member],
        placed: list[Assignment],
        nodes: Collection[Node],
    ) -> list[Node]:
        """One of its candidates for each member of a gang. It may raise Refuse."""
        raise NotImplementedError

    def rank_devices(
        self,
        context: Context,
        pod: Pod,
        node: Node,
        devices: list[Device],
        requests: list[DeviceRequest],
    ) -> list[float]:
        """A score from 0 to 100 for each device that the pod's claims could get."""
        raise NotImplementedError

    def observe(self, context: Context, event: Event, nodes: Collection[Node]) -> None:
        """Learns from what happened. No other hook may change what later ones answer."""
        raise NotImplementedError

    # The queue.

    def predict(self, context: Context, workload: WaitingWorkload) -> int | None:
        """How many milliseconds it will run, or None for the host's own prediction."""
        raise NotImplementedError

    def delay(
        self,
        context: Context,
        workload: WaitingWorkload,
        max_delay_ms: int,
        nodes: Collection[Node],
    ) -> int:
        """It goes as if it had been created this many milliseconds later."""
        raise NotImplementedError

    def victim_cost(
        self, context: Context, waiting: Pod, victim: Victim, nodes: Collection[Node]
    ) -> int:
        """What is lost if the victim is evicted or moved, in any one unit."""
        raise NotImplementedError

    # Tasks.

    def choose(
        self,
        context: Context,
        question: Literal["Shape", "Cluster"],
        task: dict[str, Any],
        offers: list[Offer],
    ) -> list[int]:
        """Indices into offers, the best first. It may raise Refuse."""
        raise NotImplementedError

    def order(
        self,
        context: Context,
        tenant: str,
        waiting: list[WaitingTask],
        balances: list[Balance],
    ) -> list[int]:
        """Indices into waiting. Those left out follow in their given order."""
        raise NotImplementedError

    # Knowledge.

    def refresh(self, fact: Fact) -> None:
        """Called before a hook, for each declared fact that has changed."""
        raise NotImplementedError

    def save(self) -> bytes:
        """All that observe has learned, in at most 128 KiB."""
        raise NotImplementedError

    def restore(self, saved: bytes) -> None:
        """Takes what save gave, perhaps in another version. It may raise ValueError."""
        raise NotImplementedError
