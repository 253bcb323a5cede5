"""Notes all that each hook is given"""

# The plugin of src/lib.rs, in Python.

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, TypeVar

import berth_sdk as berth

T = TypeVar("T")

OPERATORS = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


def plain(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else str(value)


def words(*given: object) -> str:
    return " ".join(map(plain, given))


def each(items: Iterable[T], show: Callable[[T], str] = plain) -> str:
    return f"[{', '.join(map(show, items))}]"


def entries(given: Mapping[str, T], show: Callable[[T], str] = plain) -> str:
    return each(sorted(given), lambda key: words(key, show(given[key])))


def milli(number: float | None) -> str:
    return plain(None if number is None else int(number * 1000))


def bits(gpus: tuple[int, ...]) -> int:
    return sum(1 << index for index in gpus)


def requests(own: berth.Pod | berth.Resident | berth.WaitingTask) -> str:
    return words(own.cpu_milli, own.memory_bytes, entries(own.other_requests))


def requirements(own: berth.Requirements) -> str:
    return words(entries(own.requests), entries(own.limits))


def when(own: berth.Context) -> str:
    return words(own.time, own.seed)


def pod_of(own: berth.Pod) -> str:
    def requirement(given: berth.Requirement) -> str:
        return words(given.key, OPERATORS.index(given.operator), each(given.values))

    return words(
        words(own.uid, own.namespace, own.name, own.workload, own.tenant, own.priority),
        words(entries(own.labels), entries(own.annotations), requests(own)),
        words(own.gpu_count, own.gpu_milli),
        each(own.node_terms, lambda term: each(term, requirement)),
        words(own.gang, own.gang_size, own.role, own.rank, own.user, own.time_limit_ms),
    )


def resident(own: berth.Resident) -> str:
    return words(
        words(own.uid, own.namespace, own.workload, own.gang, own.role),
        words(entries(own.labels), own.priority, requests(own), bits(own.gpus)),
        words(own.gpu_milli, min(own.since, 1 << 62), own.ends_by),
    )


def node_of(own: berth.Node) -> str:
    return words(
        words(own.name, entries(own.labels), own.cpu_milli, own.memory_bytes),
        words(entries(own.other_allocatable), own.max_pods),
        own.cpu_milli - own.free_cpu_milli,
        own.memory_bytes - own.free_memory_bytes,
        words(entries(own.other_requested), own.pods, each(own.gpu_free_milli)),
        words(each(own.residents, resident), own.busy_until),
    )


def assignment(own: berth.Assignment) -> str:
    return words(pod_of(own.pod), own.node and own.node.name, bits(own.gpus))


def requester(own: berth.Requester) -> str:
    return words(own.name, each(own.groups))


def mark(given: dict[str, Any] | None) -> str:
    return plain(given and given["mark"])


def review_of(own: berth.Review) -> str:
    def container(given: berth.Container) -> str:
        role = ["Init", "Sidecar", "App"].index(given.role)
        return words(given.name, given.image, role, requirements(given.resources))

    return words(
        words(when(own.context), own.namespace, entries(own.namespace_labels)),
        words(own.name, own.workload, entries(own.labels), entries(own.annotations)),
        words(each(own.containers, container), requirements(own.pod_resources)),
        words(mark(own.pod), requester(own.requester), own.dry_run),
    )


def object_review(own: berth.ObjectReview) -> str:
    return words(
        words(when(own.context), ["Create", "Update", "Delete"].index(own.operation)),
        words(own.group, own.kind, own.namespace, own.name, own.workload),
        *map(mark, [own.object, own.old_object, own.namespace_object, own.request]),
        words(requester(own.requester), own.dry_run),
    )


def workload_of(own: berth.WaitingWorkload) -> str:
    def run(given: berth.PastRun) -> str:
        return words(given.duration_ms, given.time_limit_ms, given.pods)

    return words(
        words(pod_of(own.pod), own.cpu_milli, own.memory_bytes, own.gpu_milli),
        words(own.created_at, each(own.runs_of_user, run)),
        words(each(own.runs_of_workload, run), own.predicted_ms),
    )


def budget_amount(own: berth.BudgetAmount) -> str:
    return words(own.budget, own.part, own.unit, milli(own.value))


class Conformance(berth.Plugin):
    needs_residents = True
    needs_facts = ("load",)
    idle_hooks = ("order",)
    has_local_scores = True

    def __init__(self, settings: dict[str, Any]) -> None:
        self.word: str = settings["word"]
        if not self.word:
            raise ValueError("word is empty")
        self.node_labels = (self.word, "*")
        self.notes = ""

    def _note(self, *line: object) -> None:
        self.notes += words(*line) + "\n"

    def _verdict(self, seed: int) -> str | None:
        if seed % 3 == 2:
            raise berth.Refuse(self.word)
        return self.word if seed % 3 == 1 else None

    def inject(self, review: berth.Review) -> list[berth.Change]:
        self._note("inject", review_of(review))
        if review.dry_run:
            raise berth.Refuse(self.word)
        named, values = {"name": self.word}, [self.word, "other"]
        return [
            berth.AddContainer(named, role="App", first=True),
            berth.AddVolume(named),
            berth.AddMount("app", named, overwrite=True),
            berth.AddEnv("app", named),
            berth.AddLabel("key", self.word),
            berth.AddAnnotation("key", self.word, overwrite=True),
            berth.AddToleration(named),
            berth.RequireNodes([berth.Requirement("key", "DoesNotExist", values)]),
            berth.PreferNodes(7, [berth.Requirement("key", "In", values)]),
            berth.SetScheduler(self.word),
        ]

    def size(
        self,
        review: berth.Review,
        usage: dict[str, list[berth.Run]],
        bounds: berth.Bounds,
    ) -> list[berth.Sizing]:
        def run(own: berth.Run) -> str:
            granted, peak = requirements(own.granted), entries(own.peak)
            return words(
                own.ended_at, own.duration_ms, granted, peak, own.out_of_memory
            )

        self._note(
            words("size", review_of(review)),
            entries(usage, lambda runs: each(runs, run)),
            words(entries(bounds.min), entries(bounds.max)),
            words(entries(bounds.max_ratio, milli), entries(bounds.largest_node)),
        )
        if review.dry_run:
            raise berth.Refuse(self.word)
        wanted = berth.Requirements(bounds.min, bounds.max)
        return [berth.Sizing("app", wanted, self.word, advice_only=True)]

    def validate_review(self, review: berth.Review) -> str | None:
        self._note("validate", review_of(review), review.containers[0].name)
        return self._verdict(review.context.seed)

    def mutate(self, review: berth.ObjectReview) -> berth.Patch | None:
        self._note("mutate", object_review(review))
        if review.dry_run:
            raise berth.Refuse(self.word)
        if review.operation == "Create":
            return [{"op": "add", "path": "/a", "value": self.word}]
        return {"a": self.word, "b": None} if review.operation == "Update" else None

    def validate_object(self, review: berth.ObjectReview) -> str | None:
        self._note("validate-object", object_review(review))
        return self._verdict(review.context.seed)

    def before_scoring(
        self, context: berth.Context, pod: berth.Pod, nodes: Collection[berth.Node]
    ) -> None:
        self._note("place", when(context), pod_of(pod), each(nodes, node_of))

    def score(self, pod: berth.Pod, node: berth.Node) -> float:
        if node.pods % 4 == 0:
            raise berth.Refuse(self.word)
        if node.pods % 4 == 1:
            raise berth.Refuse("later", retry_at=12345)
        return node.pods % 100 + 0.5

    def choose_gpus(self, pod: berth.Pod, node: berth.Node) -> Iterable[int]:
        return range(pod.gpu_count)

    def place_group(
        self,
        context: berth.Context,
        members: list[berth.Member],
        placed: list[berth.Assignment],
        nodes: Collection[berth.Node],
    ) -> list[berth.Node]:
        def member(own: berth.Member) -> str:
            names = each(node.name for node in own.candidates)
            return words(pod_of(own.pod), names, own.stays_apart)

        self._note(
            words("place-group", when(context), each(members, member)),
            words(each(placed, assignment), each(nodes, node_of)),
        )
        if context.seed % 3 == 0:
            raise berth.Refuse(self.word, context.time + 1)
        return [own.candidates[-1] for own in members]

    def rank_devices(
        self,
        context: berth.Context,
        pod: berth.Pod,
        node: berth.Node,
        devices: list[berth.Device],
        requests: list[berth.DeviceRequest],
    ) -> list[float]:
        def attribute(value: bool | int | str) -> str:
            kinds = {bool: "flag", int: "number", str: "text", berth.Version: "version"}
            return words(kinds[type(value)], value)

        def supply(own: berth.Supply) -> str:
            return words(own.name, own.total, own.free)

        def device(own: berth.Device) -> str:
            return words(
                words(own.driver, own.pool, own.name),
                entries(own.attributes, attribute),
                words(each(own.capacity, supply), each(own.counters, supply)),
            )

        def request(own: berth.DeviceRequest) -> str:
            return words(own.claim, own.name, own.count, each(own.candidates))

        self._note(
            words("rank-devices", when(context), pod_of(pod), node.name),
            words(each(devices, device), each(requests, request)),
        )
        return [index + 0.25 for index in range(len(devices))]

    def observe(
        self, context: berth.Context, event: berth.Event, nodes: Collection[berth.Node]
    ) -> None:
        self._note(
            words("observe", when(context), int(time.time()), event.is_released),
            words(assignment(event.assignment), each(nodes, node_of)),
        )

    def predict(
        self, context: berth.Context, workload: berth.WaitingWorkload
    ) -> int | None:
        self._note("predict", when(context), workload_of(workload))
        return None if workload.predicted_ms is None else workload.predicted_ms + 1

    def delay(
        self,
        context: berth.Context,
        workload: berth.WaitingWorkload,
        max_delay_ms: int,
        nodes: Collection[berth.Node],
    ) -> int:
        self._note("delay", when(context), workload_of(workload), len(nodes))
        return max_delay_ms + 1

    def victim_cost(
        self,
        context: berth.Context,
        waiting: berth.Pod,
        victim: berth.Victim,
        nodes: Collection[berth.Node],
    ) -> int:
        node = victim.assignment.node
        on = words(pod_of(victim.assignment.pod), node and node.name)
        self._note("victim-cost", when(context), pod_of(waiting), on)
        return victim.since + 1

    def choose(
        self,
        context: berth.Context,
        question: Literal["Shape", "Cluster"],
        task: dict[str, Any],
        offers: list[berth.Offer],
    ) -> list[int]:
        def offer(own: berth.Offer) -> str:
            return words(
                words(own.name, entries(own.labels), entries(own.figures, milli)),
                words(entries(own.requests), own.room_for),
            )

        asked = ["Shape", "Cluster"].index(question)
        self._note("choose", when(context), asked, mark(task), each(offers, offer))
        if context.seed % 3 == 0:
            raise berth.Refuse(self.word, context.time + 1)
        return list(reversed(range(len(offers))))

    def order(
        self,
        context: berth.Context,
        tenant: str,
        waiting: list[berth.WaitingTask],
        balances: list[berth.Balance],
    ) -> list[int]:
        def task(own: berth.WaitingTask) -> str:
            return words(
                words(own.namespace, own.name, entries(own.labels)),
                words(entries(own.annotations), own.priority, milli(own.significance)),
                words(own.queued_at, own.pods, requests(own), own.gpu_milli),
                each(own.demands, budget_amount),
            )

        def balance(own: berth.Balance) -> str:
            return words(budget_amount(own.left), milli(own.total))

        shown = words(each(waiting, task), each(balances, balance))
        self._note("order", when(context), tenant, shown)
        return list(reversed(range(len(waiting))))

    def refresh(self, fact: berth.Fact) -> None:
        def reading(own: berth.Reading) -> str:
            about = [part for part in (own.key, own.node, own.gpu) if part is not None]
            value = own.value if isinstance(own.value, str) else milli(own.value)
            return words(*about, value)

        self._note("refresh", fact.name, fact.read_at, each(fact.readings, reading))

    def save(self) -> bytes:
        return self.notes.encode()

    def restore(self, saved: bytes) -> None:
        try:
            self.notes = saved.decode()
        except UnicodeDecodeError:
            raise ValueError("it is not text") from None


berth.export(Conformance, globals())
