"""The contract's functions, each of which calls the plugin."""

import json
from collections.abc import Collection
from typing import Any

from . import answers, arguments
from .node_copy import NodeCopy
from .placement import Event, Member, Node
from .plugin import Plugin, Refuse
from .queue import Victim
from .wire import Wire


class Guest:
    """One instance."""

    plugin: Plugin

    def __init__(self, kind: type[Plugin], summary: str, wire: Wire) -> None:
        self.kind = kind
        self.summary = summary
        self.wire = wire
        self.copy = NodeCopy(wire)

    def _nodes(self) -> Collection[Node]:
        return self.copy.by_id.values()

    def _refused(self, refused: Refuse) -> Any:
        return self.wire.err(answers.refusal(self.wire, str(refused), refused.retry_at))

    def describe(self) -> Any:
        return self.wire.record(
            "lifecycle.Description",
            name=self.kind.__name__,
            version=self.kind.version,
            summary=self.summary,
            settings_schema=None,
        )

    def configure(self, settings: str) -> Any:
        try:
            self.plugin = self.kind(json.loads(settings))
        except ValueError as problem:
            return self.wire.err(str(problem))
        needs = self.wire.record(
            "lifecycle.Needs",
            node_labels=_names(self.plugin.node_labels),
            residents=self.plugin.needs_residents,
            idle_hooks=_names(self.plugin.idle_hooks),
            facts=_names(self.plugin.needs_facts),
        )
        return self.wire.ok(needs)

    def refresh(self, changed: list[Any]) -> None:
        for fact in changed:
            self.plugin.refresh(self.copy.fact(fact))

    def save(self) -> bytes:
        return self.plugin.save()

    def restore(self, saved: bytes) -> Any:
        try:
            self.plugin.restore(bytes(saved))
        except ValueError as problem:
            return self.wire.err(str(problem))
        return self.wire.ok(None)

    def inject(self, review: Any) -> Any:
        try:
            changes = self.plugin.inject(arguments.review(self.wire, review))
        except Refuse as refused:
            return self.wire.err(str(refused))
        return self.wire.ok([answers.change(self.wire, own) for own in changes or ()])

    def mutate(self, review: Any) -> Any:
        try:
            patch = self.plugin.mutate(arguments.object_review(self.wire, review))
        except Refuse as refused:
            return self.wire.err(str(refused))
        return self.wire.ok(answers.patch(self.wire, patch))

    def size(self, review: Any, usage: list[Any], bounds: Any) -> Any:
        runs = {own.container: list(map(arguments.run, own.runs)) for own in usage}
        try:
            sizings = self.plugin.size(
                arguments.review(self.wire, review), runs, arguments.bounds(bounds)
            )
        except Refuse as refused:
            return self.wire.err(str(refused))
        return self.wire.ok([answers.sizing(self.wire, own) for own in sizings or ()])

    def validate(self, given: Any) -> Any:
        review = arguments.review(self.wire, given)
        return answers.verdict(
            self.wire, "validate", lambda: self.plugin.validate_review(review)
        )

    def validate_object(self, given: Any) -> Any:
        review = arguments.object_review(self.wire, given)
        return answers.verdict(
            self.wire, "validate_object", lambda: self.plugin.validate_object(review)
        )

    def update(self, removed: list[int], shapes: list[Any], loads: list[Any]) -> None:
        self.copy.update(removed, shapes, loads)

    def place(
        self, context: Any, given: Any, candidates: list[int], what_if: Any
    ) -> Any:
        plugin, pod = self.plugin, arguments.pod(self.wire, given)
        scores, gpus = [0.0] * len(candidates), [0] * len(candidates)
        refusals: dict[tuple[str, int | None], list[int]] = {}
        with self.copy.assuming(what_if, plugin.needs_residents):
            plugin.before_scoring(arguments.context(context), pod, self._nodes())
            for at, node_id in enumerate(candidates):
                node = self.copy.by_id[node_id]
                try:
                    scores[at] = answers.score(plugin.score(pod, node))
                    if pod.gpu_count > 0:
                        chosen = set(plugin.choose_gpus(pod, node))
                        gpus[at] = sum(1 << index for index in chosen)
                except Refuse as refused:
                    key = (str(refused), refused.retry_at)
                    refusals.setdefault(key, []).append(node_id)
        by_reason = [
            self.wire.record(
                "place.Refused",
                refusal=answers.refusal(self.wire, *key),
                nodes=refusals[key],
            )
            for key in sorted(refusals, key=lambda key: (key[0], key[1] or 0))
        ]
        return self.wire.record(
            "place.Ranking",
            scores=scores,
            gpus=gpus if any(gpus) else [],
            refused=by_reason,
            is_local=plugin.has_local_scores,
        )

    def place_group(
        self, context: Any, members: list[Any], placed: list[Any], what_if: Any
    ) -> Any:
        def member(own: Any) -> Member:
            candidates = [self.copy.by_id[node_id] for node_id in own.candidates]
            pod = arguments.pod(self.wire, own.pod)
            return Member(pod, candidates, own.stays_apart)

        try:
            with self.copy.assuming(what_if, self.plugin.needs_residents):
                chosen = self.plugin.place_group(
                    arguments.context(context),
                    list(map(member, members)),
                    list(map(self.copy.assignment, placed)),
                    self._nodes(),
                )
        except Refuse as refused:
            return self._refused(refused)
        return self.wire.ok([node.id for node in chosen])

    def rank_devices(
        self, context: Any, pod: Any, node: int, devices: list[Any], requests: list[Any]
    ) -> list[float]:
        if node not in self.copy.by_id:
            return [0.0] * len(devices)
        scores = self.plugin.rank_devices(
            arguments.context(context),
            arguments.pod(self.wire, pod),
            self.copy.by_id[node],
            [arguments.device(self.wire, own) for own in devices],
            list(map(arguments.device_request, requests)),
        )
        return list(map(answers.score, scores))

    def observe(self, context: Any, given: Any) -> None:
        case, assignment = self.wire.case(given)
        event = Event(self.copy.assignment(assignment), case == "Released")
        self.plugin.observe(arguments.context(context), event, self._nodes())

    def predict(self, context: Any, given: Any) -> int | None:
        workload = arguments.waiting_workload(self.wire, given)
        predicted = self.plugin.predict(arguments.context(context), workload)
        return None if predicted is None else answers.whole(predicted, "a run time")

    def delay(self, context: Any, given: Any, max_delay_ms: int) -> int:
        workload = arguments.waiting_workload(self.wire, given)
        delay = self.plugin.delay(
            arguments.context(context), workload, max_delay_ms, self._nodes()
        )
        return answers.whole(delay, "a delay")

    def victim_cost(self, given: Any, pod: Any, victims: list[Any]) -> list[int]:
        context, waiting = arguments.context(given), arguments.pod(self.wire, pod)

        def cost(own: Any) -> int:
            victim = Victim(self.copy.assignment(own.assignment), own.since)
            return self.plugin.victim_cost(context, waiting, victim, self._nodes())

        return [answers.whole(cost(own), "a cost") for own in victims]

    def choose(self, context: Any, question: Any, task: str, offers: list[Any]) -> Any:
        try:
            ranked = self.plugin.choose(
                arguments.context(context),
                arguments.case_name(self.wire, question),
                json.loads(task),
                list(map(arguments.offer, offers)),
            )
        except Refuse as refused:
            return self._refused(refused)
        return self.wire.ok(list(ranked))

    def order(
        self, context: Any, tenant: str, waiting: list[Any], balances: list[Any]
    ) -> list[int]:
        ordered = self.plugin.order(
            arguments.context(context),
            tenant,
            list(map(arguments.waiting_task, waiting)),
            list(map(arguments.balance, balances)),
        )
        return list(ordered)


def _names(given: Collection[str]) -> list[str]:
    """A tuple of one name that lacks its comma is a string."""
    return [given] if isinstance(given, str) else list(given)
