"""The rules of Kafka's classic coordinator for joining and leaving, as pure functions.

Each may be applied twice, since a write that seemed to fail may have been stored.
"""

import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from kio.schema.errors import ErrorCode

from offloader.catalog.groups import Group, Member, State

PROTOCOL_TYPE = "consumer"  # Kafka Connect and others use groups for other things.
MAX_MEMBERS = 1_000
MAX_GROUP_BYTES = 4 << 20
MAX_NAME_LENGTH = 1_000
SESSION_TIMEOUTS_MS = range(6_000, 1_800_001)  # those that a Kafka broker allows by default


class GroupError(Exception):
    """A request is refused, and has changed nothing."""

    def __init__(self, code: ErrorCode) -> None:
        super().__init__(code.name)
        self.code = code


class Caller(NamedTuple):
    """Who a request says that it is from."""

    member_id: str = ""
    instance_id: str | None = None
    generation: int = -1


def require_member(group: Group, member_id: str, instance_id: str | None) -> Member:
    member = group.member(member_id) if instance_id is None else _static(group, instance_id)
    # librdkafka forgets its id in an outage, still sends heartbeats, and dies if those are fenced.
    if member is None or not member_id:
        raise GroupError(ErrorCode.unknown_member_id)
    if member.id != member_id:
        raise GroupError(ErrorCode.fenced_instance_id)
    return member


def require_current(group: Group, caller: Caller) -> Member:
    member = require_member(group, caller.member_id, caller.instance_id)
    if caller.generation != group.generation:
        raise GroupError(ErrorCode.illegal_generation)
    return member


def heartbeat(group: Group, caller: Caller) -> Group:
    require_current(group, caller)
    return group


def require_room(before: Group, after: Group, code: ErrorCode) -> Group:
    size = len(after.encode())
    if len(after.members) > MAX_MEMBERS or (size > MAX_GROUP_BYTES and size > len(before.encode())):
        raise GroupError(code)
    return after


def new_member_id(group: Group, client_id: str) -> str:
    """It is not stored until it joins. The generation tells it from an id that was expelled."""
    return f"{client_id[:100]}-{uuid.uuid4()}-{group.generation}"


def join(group: Group, member: Member, *, is_new: bool) -> Group:
    """`is_new` if the client came without an id, and has not yet been told this one."""
    if not member.topics:
        # Only topics show whose a group is, and this member may come to be all that is left of it.
        member = member.changed(topics=tuple(sorted(group.topics)))
    if not member.topics:  # The client asks again until its pattern matches.
        raise GroupError(ErrorCode.coordinator_load_in_progress)
    is_unused = member.instance_id is None and member.id.endswith(f"-{group.generation}")
    if is_new or is_unused:
        former = group.member(member.id) or _static(group, member.instance_id)
    else:
        former = require_member(group, member.id, member.instance_id)
    others = [each for each in group.members if each is not former]
    if not _common_protocols([member, *others]):
        raise GroupError(ErrorCode.inconsistent_group_protocol)

    if former is None:
        joined = group.changed(members=(*others, member))
    else:
        member = member.changed(
            instance_id=former.instance_id, assignment=former.assignment, heartbeat=former.heartbeat
        )
        members = tuple(member if each is former else each for each in group.members)
        joined = group.changed(members=members)
    if former is None or _needs_rebalance(joined, former, member):
        joined = _prepare_rebalance(joined)
    joined = await_rebalance(joined, member)
    return require_room(group, joined, ErrorCode.group_max_size_reached)


def await_rebalance(group: Group, joining: Member) -> Group:
    """A member whose JoinGroup is still unanswered takes part in whichever rebalance is on."""
    member = require_member(group, joining.id, joining.instance_id)
    if member.join_request != joining.join_request:
        # The client has given this request up, and may by now be consuming.
        raise GroupError(ErrorCode.coordinator_not_available)
    if group.state is not State.PREPARING_REBALANCE or member.has_joined:
        return group
    members = (each.changed(has_joined=True) if each is member else each for each in group.members)
    return _complete_if_all_joined(group.changed(members=tuple(members)))


def sync(group: Group, caller: Caller, assignments: Mapping[str, bytes]) -> Group:
    require_current(group, caller)
    if group.state is not State.COMPLETING_REBALANCE or caller.member_id != group.leader:
        return group
    members = (each.changed(assignment=assignments.get(each.id, b"")) for each in group.members)
    stable = group.changed(state=State.STABLE, members=tuple(members))
    return require_room(group, stable, ErrorCode.group_max_size_reached)


def assignment_of(group: Group, caller: Caller) -> bytes | None:
    """None while the leader has yet to send it.

    Unlike Kafka, this gives it even when the next rebalance has begun. A cooperative member starts
    that at once, before the other gateways have seen the group stable.
    """
    member = require_current(group, caller)
    if member.assignment is None and group.state is State.PREPARING_REBALANCE:
        raise GroupError(ErrorCode.rebalance_in_progress)
    return member.assignment


def leaving_member(group: Group, caller: Caller) -> Member:
    """An admin names a static member by its instance alone."""
    static = None if caller.member_id else _static(group, caller.instance_id)
    return static or require_member(group, caller.member_id, caller.instance_id)


def remove(group: Group, member_ids: Collection[str]) -> Group:
    members = tuple(each for each in group.members if each.id not in member_ids)
    if len(members) == len(group.members):
        return group
    return _complete_if_all_joined(_prepare_rebalance(group.changed(members=members)))


def end_overdue_rebalance(group: Group) -> Group:
    """Go on without those who hold it up. A static member stays until its session ends."""
    if group.state is State.COMPLETING_REBALANCE:
        return remove(group, {group.leader})
    if group.state is not State.PREPARING_REBALANCE:
        return group
    members = [each for each in group.members if each.has_joined or each.instance_id is not None]
    if members and not any(each.has_joined for each in members):
        return group.changed(members=tuple(members))  # None of them could lead.
    return _next_generation(group, members)


def _static(group: Group, instance_id: str | None) -> Member | None:
    if instance_id is None:
        return None
    return next((each for each in group.members if each.instance_id == instance_id), None)


def _needs_rebalance(group: Group, former: Member, member: Member) -> bool:
    if former.id != member.id:
        # A static member has restarted. A leader that is still assigning knows only its old id.
        return (
            group.state is not State.STABLE
            or former.topics != member.topics
            or _choose_protocol(group.members) != group.protocol
        )
    # Joining again is how a leader asks for one, as when a topic has more partitions.
    is_asked_for = group.state is State.STABLE and member.id == group.leader
    return is_asked_for or former.protocols != member.protocols


def _prepare_rebalance(group: Group) -> Group:
    return group.changed(state=State.PREPARING_REBALANCE)


def _complete_if_all_joined(group: Group) -> Group:
    is_complete = all(each.has_joined for each in group.members)
    return _next_generation(group, group.members) if is_complete else group


def _next_generation(group: Group, members: Iterable[Member]) -> Group:
    members = sorted(members, key=lambda each: not each.has_joined)  # The leader must be there.
    return group.changed(
        state=State.COMPLETING_REBALANCE if members else State.EMPTY,
        generation=group.generation + 1,
        protocol=_choose_protocol(members) if members else "",
        members=tuple(each.changed(has_joined=False, assignment=None) for each in members),
    )


def _common_protocols(members: Iterable[Member]) -> set[str]:
    return set.intersection(*({name for name, _ in each.protocols} for each in members))


def _choose_protocol(members: Collection[Member]) -> str:
    common = _common_protocols(members)
    votes = Counter(next(name for name, _ in each.protocols if name in common) for each in members)
    return votes.most_common(1)[0][0]
