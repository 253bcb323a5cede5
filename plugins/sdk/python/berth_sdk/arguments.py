"""Turns the contract's records into the SDK's."""

import json
from typing import Any

from .admission import (
    Bounds,
    Container,
    ObjectReview,
    Requester,
    Requirements,
    Review,
    Run,
)
from .placement import (
    Amounts,
    Context,
    Device,
    DeviceRequest,
    Pod,
    Requirement,
    Resident,
    Supply,
    Version,
)
from .queue import Balance, BudgetAmount, Offer, PastRun, WaitingTask, WaitingWorkload
from .wire import Wire


def case_name(wire: Wire, given: Any) -> Any:
    return wire.case(given)[0]


def context(given: Any) -> Context:
    return Context(given.time, given.seed)


def amounts(given: list[Any]) -> Amounts:
    return {amount.name: amount.value for amount in given}


def gpu_indices(gpus: int) -> tuple[int, ...]:
    return tuple(index for index in range(gpus.bit_length()) if gpus >> index & 1)


def pod(wire: Wire, given: Any) -> Pod:
    def requirement(own: Any) -> Requirement:
        return Requirement(own.key, case_name(wire, own.operator), own.values)

    return Pod(
        namespace=given.namespace,
        name=given.name,
        workload=given.workload,
        tenant=given.tenant,
        labels=dict(given.labels),
        annotations=dict(given.annotations),
        priority=given.priority,
        cpu_milli=given.requests.cpu_milli,
        memory_bytes=given.requests.memory_bytes,
        gpu_milli=given.gpus.count * given.gpus.milli_each,
        gang=given.gang,
        role=given.role,
        rank=given.rank,
        user=given.user,
        time_limit_ms=given.time_limit_ms,
        uid=given.uid,
        gpu_count=given.gpus.count,
        other_requests=amounts(given.requests.other),
        gang_size=given.gang_size,
        node_terms=[[requirement(own) for own in term] for term in given.node_terms],
    )


def resident(given: Any) -> Resident:
    return Resident(
        uid=given.uid,
        namespace=given.namespace,
        workload=given.workload,
        gang=given.gang,
        role=given.role,
        labels=dict(given.labels),
        priority=given.priority,
        cpu_milli=given.requests.cpu_milli,
        memory_bytes=given.requests.memory_bytes,
        gpu_milli=given.demand.count * given.demand.milli_each,
        other_requests=amounts(given.requests.other),
        gpus=gpu_indices(given.gpus),
        since=given.since,
        ends_by=given.ends_by,
    )


def device(wire: Wire, given: Any) -> Device:
    def attribute(own: Any) -> Any:
        case, value = wire.case(own)
        return Version(value) if case == "Version" else value

    def supplies(all_given: list[Any]) -> list[Supply]:
        return [Supply(own.name, own.total, own.free) for own in all_given]

    return Device(
        driver=given.driver,
        pool=given.pool,
        name=given.name,
        attributes={name: attribute(own) for name, own in given.attributes},
        capacity=supplies(given.capacity),
        counters=supplies(given.counters),
    )


def device_request(given: Any) -> DeviceRequest:
    return DeviceRequest(given.claim, given.name, given.count, given.candidates)


def requirements(given: Any) -> Requirements:
    return Requirements(amounts(given.requests), amounts(given.limits))


def requester(given: Any) -> Requester:
    return Requester(given.name, given.groups)


def review(wire: Wire, given: Any) -> Review:
    def container(own: Any) -> Container:
        role = case_name(wire, own.role)
        return Container(own.name, own.image, role, requirements(own.resources))

    return Review(
        context=context(given.context),
        namespace=given.namespace,
        namespace_labels=dict(given.namespace_labels),
        name=given.name,
        workload=given.workload,
        labels=dict(given.labels),
        annotations=dict(given.annotations),
        containers=[container(own) for own in given.containers],
        pod_resources=requirements(given.pod_resources),
        pod=json.loads(given.pod_json),
        requester=requester(given.requester),
        dry_run=given.dry_run,
    )


def run(given: Any) -> Run:
    return Run(
        ended_at=given.ended_at,
        duration_ms=given.duration_ms,
        granted=requirements(given.granted),
        peak=amounts(given.peak),
        out_of_memory=given.out_of_memory,
    )


def bounds(given: Any) -> Bounds:
    return Bounds(
        min=amounts(given.min),
        max=amounts(given.max),
        max_ratio=dict(given.max_ratio),
        largest_node=amounts(given.largest_node),
    )


def object_review(wire: Wire, given: Any) -> ObjectReview:
    return ObjectReview(
        context=context(given.context),
        operation=case_name(wire, given.operation),
        group=given.group,
        kind=given.kind,
        namespace=given.namespace,
        name=given.name,
        workload=given.workload,
        object=json.loads(given.object_json),
        old_object=json.loads(given.old_object_json),
        namespace_object=json.loads(given.namespace_json),
        request=json.loads(given.request_json),
        requester=requester(given.requester),
        dry_run=given.dry_run,
    )


def waiting_workload(wire: Wire, given: Any) -> WaitingWorkload:
    def runs(all_given: list[Any]) -> list[PastRun]:
        return [
            PastRun(own.duration_ms, own.time_limit_ms, own.pods) for own in all_given
        ]

    return WaitingWorkload(
        pod=pod(wire, given.pod),
        cpu_milli=given.cpu_milli,
        memory_bytes=given.memory_bytes,
        gpu_milli=given.gpu_milli,
        created_at=given.created_at,
        runs_of_user=runs(given.runs_of_user),
        runs_of_workload=runs(given.runs_of_workload),
        predicted_ms=given.predicted_ms,
    )


def offer(given: Any) -> Offer:
    return Offer(
        name=given.name,
        labels=dict(given.labels),
        figures=dict(given.figures),
        requests=amounts(given.requests),
        room_for=given.room_for,
    )


def budget_amount(given: Any) -> BudgetAmount:
    return BudgetAmount(given.budget, given.part, given.unit, given.value)


def balance(given: Any) -> Balance:
    return Balance(budget_amount(given.left), given.total)


def waiting_task(given: Any) -> WaitingTask:
    return WaitingTask(
        namespace=given.namespace,
        name=given.name,
        labels=dict(given.labels),
        annotations=dict(given.annotations),
        priority=given.priority,
        significance=given.significance,
        queued_at=given.queued_at,
        pods=given.pods,
        cpu_milli=given.requests.cpu_milli,
        memory_bytes=given.requests.memory_bytes,
        gpu_milli=given.gpu_milli,
        other_requests=amounts(given.requests.other),
        demands=[budget_amount(own) for own in given.demands],
    )
