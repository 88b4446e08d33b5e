"""FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup."""

import asyncio
import secrets
from datetime import timedelta
from functools import partial

from kio.schema.consumer_group_heartbeat.v1 import ConsumerGroupHeartbeatResponse
from kio.schema.errors import ErrorCode
from kio.schema.find_coordinator.v3 import FindCoordinatorRequest, FindCoordinatorResponse
from kio.schema.heartbeat.v4 import HeartbeatRequest, HeartbeatResponse
from kio.schema.join_group.v9 import JoinGroupRequest, JoinGroupResponse
from kio.schema.join_group.v9.response import JoinGroupResponseMember
from kio.schema.leave_group import v2 as single_leave
from kio.schema.leave_group.v5 import LeaveGroupRequest, LeaveGroupResponse
from kio.schema.leave_group.v5.response import MemberResponse
from kio.schema.sync_group.v5 import SyncGroupRequest, SyncGroupResponse
from kio.schema.types import BrokerId
from kio.static.primitive import i32, i32Timedelta

from offloader.catalog.groups import Group, Member, State
from offloader.gateway.kafka.calls import NO_THROTTLE, Call
from offloader.gateway.kafka.groups import membership
from offloader.gateway.kafka.groups.guarded import GuardedGroup
from offloader.gateway.kafka.groups.membership import PROTOCOL_TYPE, Caller, GroupError
from offloader.gateway.kafka.groups.registry import Groups
from offloader.gateway.kafka.groups.subscriptions import subscribed_topics

_GROUP_KEY = 0
_FIRST_JOIN_WITH_ID_REQUIRED = 4
_MAX_PROTOCOLS = 32
_WITHOUT_TOPICS_SECONDS = 1.0
_MILLISECOND = timedelta(milliseconds=1)


async def find_coordinator(request: FindCoordinatorRequest, call: Call) -> FindCoordinatorResponse:
    respond = partial(FindCoordinatorResponse, throttle_time=NO_THROTTLE)
    if request.key_type != _GROUP_KEY:
        return respond(
            error_code=ErrorCode.transactional_id_authorization_failed,
            error_message="offloader's gateway is read-only, and coordinates only consumer groups.",
            node_id=BrokerId(-1),
            host="",
            port=i32(-1),
        )
    node = call.client.node
    return respond(
        error_code=ErrorCode.none,
        error_message=None,
        node_id=node.id,
        host=node.host,
        port=node.port,
    )


async def join_group(groups: Groups, request: JoinGroupRequest, call: Call) -> JoinGroupResponse:
    guarded = GuardedGroup(groups, request.group_id, call.client.access)
    member_id = request.member_id
    try:
        member = await _member_of(request, call, guarded)
        if not member_id:
            current = await guarded.read()
            member = member.changed(id=membership.new_member_id(current, call.client_id))
            if call.version >= _FIRST_JOIN_WITH_ID_REQUIRED and member.instance_id is None:
                # So that a client that must ask again is still the same member.
                return _join_refusal(ErrorCode.member_id_required, member.id)
        join = partial(membership.join, member=member, is_new=not member_id)
        group = await guarded.apply(join, member.id)
        stay = partial(membership.await_rebalance, joining=member)
        while group.state is State.PREPARING_REBALANCE:
            group = await guarded.apply(stay, member.id, is_poll=True)
        membership.require_member(group, member.id, member.instance_id)
    except GroupError as error:
        if error.code is ErrorCode.coordinator_load_in_progress:
            await asyncio.sleep(_WITHOUT_TOPICS_SECONDS)
        return _join_refusal(error.code, member_id)
    return _joined(group, member.id)


async def sync_group(groups: Groups, request: SyncGroupRequest, call: Call) -> SyncGroupResponse:
    guarded = GuardedGroup(groups, request.group_id, call.client.access)
    caller = Caller(request.member_id, request.group_instance_id, request.generation_id)
    assignments = {each.member_id: each.assignment for each in request.assignments}
    sync = partial(membership.sync, caller=caller, assignments=assignments)
    try:
        group = await guarded.apply(sync, caller.member_id)
        while (assignment := membership.assignment_of(group, caller)) is None:
            group = await guarded.apply(sync, caller.member_id, is_poll=True)
    except GroupError as error:
        return SyncGroupResponse(throttle_time=NO_THROTTLE, error_code=error.code, assignment=b"")
    return SyncGroupResponse(
        throttle_time=NO_THROTTLE,
        error_code=ErrorCode.none,
        protocol_type=PROTOCOL_TYPE,
        protocol_name=group.protocol,
        assignment=assignment,
    )


async def heartbeat(groups: Groups, request: HeartbeatRequest, call: Call) -> HeartbeatResponse:
    guarded = GuardedGroup(groups, request.group_id, call.client.access)
    caller = Caller(request.member_id, request.group_instance_id, request.generation_id)
    try:
        group = await guarded.heartbeat(
            partial(membership.heartbeat, caller=caller), caller.member_id
        )
        is_rebalancing = group.state is State.PREPARING_REBALANCE
        code = ErrorCode.rebalance_in_progress if is_rebalancing else ErrorCode.none
    except GroupError as error:
        code = error.code
    return HeartbeatResponse(throttle_time=NO_THROTTLE, error_code=code)


async def leave_group(groups: Groups, request: LeaveGroupRequest, call: Call) -> LeaveGroupResponse:
    leaving = [Caller(each.member_id, each.group_instance_id) for each in request.members]
    try:
        codes = await _leave(GuardedGroup(groups, request.group_id, call.client.access), leaving)
    except GroupError as error:
        return LeaveGroupResponse(throttle_time=NO_THROTTLE, error_code=error.code, members=())
    members = tuple(
        MemberResponse(
            member_id=each.member_id, group_instance_id=each.instance_id, error_code=codes[each]
        )
        for each in leaving
    )
    return LeaveGroupResponse(throttle_time=NO_THROTTLE, error_code=ErrorCode.none, members=members)


async def leave_group_alone(
    groups: Groups, request: single_leave.LeaveGroupRequest, call: Call
) -> single_leave.LeaveGroupResponse:
    guarded = GuardedGroup(groups, request.group_id, call.client.access)
    try:
        (code,) = (await _leave(guarded, [Caller(request.member_id)])).values()
    except GroupError as error:
        code = error.code
    return single_leave.LeaveGroupResponse(throttle_time=NO_THROTTLE, error_code=code)


async def refuse_consumer_protocol(_: object, __: Call) -> ConsumerGroupHeartbeatResponse:
    """If the request were not offered, librdkafka would wait for it in silence."""
    return ConsumerGroupHeartbeatResponse(
        throttle_time=NO_THROTTLE,
        error_code=ErrorCode.unsupported_version,
        error_message="offloader's gateway has only classic groups. Set group.protocol=classic.",
        member_epoch=i32(-1),
        heartbeat_interval=i32Timedelta.parse(timedelta(0)),
    )


async def _member_of(request: JoinGroupRequest, call: Call, guarded: GuardedGroup) -> Member:
    session_timeout_ms = request.session_timeout // _MILLISECOND
    rebalance_timeout_ms = request.rebalance_timeout // _MILLISECOND
    if session_timeout_ms not in membership.SESSION_TIMEOUTS_MS:
        raise GroupError(ErrorCode.invalid_session_timeout)
    if request.protocol_type != PROTOCOL_TYPE or not 0 < len(request.protocols) <= _MAX_PROTOCOLS:
        raise GroupError(ErrorCode.inconsistent_group_protocol)
    # Other members are sent them, perhaps in a version whose strings are short.
    names = request.member_id, request.group_instance_id or "", *(p.name for p in request.protocols)
    if max(map(len, names)) > membership.MAX_NAME_LENGTH:
        raise GroupError(ErrorCode.invalid_request)
    topics = await guarded.require(subscribed_topics(request.protocols[0].metadata))
    return Member(
        id=request.member_id,
        instance_id=request.group_instance_id,
        client_id=call.client_id,
        client_host=call.client.peer.rpartition(":")[0],
        session_timeout_ms=session_timeout_ms,
        rebalance_timeout_ms=rebalance_timeout_ms if call.version else session_timeout_ms,
        topics=tuple(sorted(topic.url for topic in topics)),
        protocols=tuple((each.name, each.metadata) for each in request.protocols),
        join_request=secrets.token_hex(8),
    )


def _joined(group: Group, member_id: str) -> JoinGroupResponse:
    is_leader = member_id == group.leader
    members = (
        JoinGroupResponseMember(
            member_id=each.id,
            group_instance_id=each.instance_id,
            metadata=each.metadata(group.protocol),
        )
        for each in group.members
    )
    return JoinGroupResponse(
        throttle_time=NO_THROTTLE,
        error_code=ErrorCode.none,
        generation_id=i32(group.generation),
        protocol_type=PROTOCOL_TYPE,
        protocol_name=group.protocol,
        leader=group.leader,
        skip_assignment=is_leader and group.state is State.STABLE,
        member_id=member_id,
        members=tuple(members) if is_leader else (),
    )


def _join_refusal(code: ErrorCode, member_id: str) -> JoinGroupResponse:
    return JoinGroupResponse(
        throttle_time=NO_THROTTLE,
        error_code=code,
        protocol_name="",
        leader="",
        member_id=member_id,
        members=(),
    )


async def _leave(guarded: GuardedGroup, leaving: list[Caller]) -> dict[Caller, ErrorCode]:
    if len(leaving) > membership.MAX_MEMBERS:
        raise GroupError(ErrorCode.invalid_request)
    codes: dict[Caller, ErrorCode] = {}

    def leave(group: Group) -> Group:
        member_ids = set()
        for each in leaving:
            try:
                member_ids.add(membership.leaving_member(group, each).id)
                codes[each] = ErrorCode.none
            except GroupError as error:
                codes.setdefault(each, error.code)  # An earlier try may have removed it.
        return membership.remove(group, member_ids)

    await guarded.apply(leave)
    return codes
