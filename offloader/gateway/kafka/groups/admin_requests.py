"""ListGroups, DescribeGroups and DeleteGroups, which `kafka-consumer-groups` and lag tools send."""

import asyncio

from kio.schema.delete_groups.v2 import DeleteGroupsRequest, DeleteGroupsResponse
from kio.schema.delete_groups.v2.response import DeletableGroupResult
from kio.schema.describe_groups.v5 import DescribeGroupsRequest, DescribeGroupsResponse
from kio.schema.describe_groups.v5.response import DescribedGroup, DescribedGroupMember
from kio.schema.errors import ErrorCode
from kio.schema.list_groups.v5 import ListGroupsRequest, ListGroupsResponse
from kio.schema.list_groups.v5.response import ListedGroup
from kio.schema.types import GroupId

from offloader.catalog.groups import Group, State
from offloader.gateway.kafka.calls import NO_THROTTLE, Call
from offloader.gateway.kafka.groups import commits
from offloader.gateway.kafka.groups.guarded import GuardedGroup, as_group_errors
from offloader.gateway.kafka.groups.membership import PROTOCOL_TYPE, GroupError
from offloader.gateway.kafka.groups.registry import READ_AT_ONCE, Groups

_MAX_DESCRIBED_BYTES = 16 << 20
_GROUP_TYPE = "classic"
_NO_SUCH_GROUP = "Dead"


async def list_groups(groups: Groups, request: ListGroupsRequest, call: Call) -> ListGroupsResponse:
    try:
        with as_group_errors(groups, None):
            listed = [
                ListedGroup(
                    group_id=GroupId(group.name),
                    protocol_type=PROTOCOL_TYPE,
                    group_state=group.state,
                    group_type=_GROUP_TYPE,
                )
                async for group in groups.all()
                if _passes(request.states_filter, group.state)
                and _passes(request.types_filter, _GROUP_TYPE)
                and await GuardedGroup(groups, group.name, call.client.access).may_see(group)
            ]
    except GroupError as error:
        return ListGroupsResponse(throttle_time=NO_THROTTLE, error_code=error.code, groups=())
    return ListGroupsResponse(
        throttle_time=NO_THROTTLE, error_code=ErrorCode.none, groups=tuple(listed)
    )


async def describe_groups(
    groups: Groups, request: DescribeGroupsRequest, call: Call
) -> DescribeGroupsResponse:
    room = _MAX_DESCRIBED_BYTES

    async def describe(name: GroupId) -> DescribedGroup:
        nonlocal room
        if room < 0:  # The client asks again for the rest.
            return _described(name, Group(), ErrorCode.coordinator_not_available)
        try:
            group = await GuardedGroup(groups, name, call.client.access).read()
        except GroupError as error:
            return _described(name, Group(), error.code)
        room -= len(group.changed(offsets={}).encode())
        return _described(name, group, ErrorCode.none)

    names, described = list(dict.fromkeys(request.groups)), list[DescribedGroup]()
    for start in range(0, len(names), READ_AT_ONCE):
        described += await asyncio.gather(*map(describe, names[start : start + READ_AT_ONCE]))
    return DescribeGroupsResponse(throttle_time=NO_THROTTLE, groups=tuple(described))


async def delete_groups(
    groups: Groups, request: DeleteGroupsRequest, call: Call
) -> DeleteGroupsResponse:
    results = []
    for name in dict.fromkeys(request.groups_names):
        guarded, code = GuardedGroup(groups, name, call.client.access), ErrorCode.none
        try:
            commits.require_existing(await guarded.read())
            await guarded.apply(commits.delete_group)
        except GroupError as error:
            code = error.code
        results.append(DeletableGroupResult(group_id=name, error_code=code))
    return DeleteGroupsResponse(throttle_time=NO_THROTTLE, results=tuple(results))


def _passes(wanted: tuple[str, ...], value: str) -> bool:
    return not wanted or value.lower() in (each.lower() for each in wanted)


def _described(name: GroupId, group: Group, code: ErrorCode) -> DescribedGroup:
    is_stable = group.state is State.STABLE
    members = (
        DescribedGroupMember(
            member_id=each.id,
            group_instance_id=each.instance_id,
            client_id=each.client_id,
            client_host=f"/{each.client_host}",  # as Java prints an address
            member_metadata=each.metadata(group.protocol) if is_stable else b"",
            member_assignment=(each.assignment or b"") if is_stable else b"",
        )
        for each in group.members
    )
    return DescribedGroup(
        error_code=code,
        group_id=name,
        group_state=group.state if group.exists else _NO_SUCH_GROUP,
        protocol_type=PROTOCOL_TYPE if group.exists else "",
        protocol_data=group.protocol if is_stable else "",
        members=tuple(members),
    )
