"""What the hooks see that say who goes first, and what a Task gets."""

from dataclasses import dataclass

from .placement import Amounts, Assignment, Pod


@dataclass(frozen=True)
class PastRun:
    """A run that has ended by itself."""

    duration_ms: int
    time_limit_ms: int | None
    pods: int


@dataclass(frozen=True)
class WaitingWorkload:
    """Pods that wait to start together: a gang, or a pod by itself."""

    # Its first.
    pod: Pod
    # These three are for all its pods together.
    cpu_milli: int
    memory_bytes: int
    gpu_milli: int
    created_at: int
    # These two have up to 16 runs in its namespace, the latest first.
    runs_of_user: list[PastRun]
    runs_of_workload: list[PastRun]
    predicted_ms: int | None


@dataclass(frozen=True)
class Victim:
    """A pod that could make way, and when it was placed."""

    assignment: Assignment
    since: int


@dataclass(frozen=True)
class Offer:
    """One option that meets a Task's hard requirements."""

    name: str
    labels: dict[str, str]
    # It has price, cards and tops, and if they are known capacity and freeCards.
    figures: dict[str, float]
    # What one rank would ask for, and how many such ranks could start now.
    requests: Amounts
    room_for: int | None


@dataclass(frozen=True)
class BudgetAmount:
    """Some of a budget that does not come back, such as one data block's epsilon."""

    budget: str
    part: str
    unit: str
    value: float


@dataclass(frozen=True)
class Balance:
    """What may be spent now of one part of a budget, and what that held in all."""

    left: BudgetAmount
    total: float


@dataclass(frozen=True)
class WaitingTask:
    """One that waits for its privacy budgets. Amounts are for all its pods together."""

    namespace: str
    name: str
    labels: dict[str, str]
    annotations: dict[str, str]
    priority: int
    # How much it matters to its owner, if they have said.
    significance: float | None
    queued_at: int
    pods: int
    cpu_milli: int
    memory_bytes: int
    gpu_milli: int
    other_requests: Amounts
    # What starting it would spend.
    demands: list[BudgetAmount]
