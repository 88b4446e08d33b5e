"""The requests about groups that the gateway answers, and in which versions."""

from functools import partial
from typing import Any

from kio.schema.consumer_group_heartbeat.v1 import ConsumerGroupHeartbeatRequest
from kio.schema.delete_groups.v2 import DeleteGroupsRequest
from kio.schema.describe_groups.v5 import DescribeGroupsRequest
from kio.schema.find_coordinator.v3 import FindCoordinatorRequest
from kio.schema.heartbeat.v4 import HeartbeatRequest
from kio.schema.join_group.v9 import JoinGroupRequest
from kio.schema.leave_group.v2 import LeaveGroupRequest as LeaveGroupAloneRequest
from kio.schema.leave_group.v5 import LeaveGroupRequest
from kio.schema.list_groups.v5 import ListGroupsRequest
from kio.schema.offset_commit.v8 import OffsetCommitRequest
from kio.schema.offset_delete.v0 import OffsetDeleteRequest
from kio.schema.offset_fetch.v7 import OffsetFetchRequest
from kio.schema.sync_group.v5 import SyncGroupRequest

from offloader.gateway.kafka.calls import Api
from offloader.gateway.kafka.groups import admin_requests as admin
from offloader.gateway.kafka.groups import member_requests as members
from offloader.gateway.kafka.groups import offset_requests as offsets
from offloader.gateway.kafka.groups.registry import Groups


def group_apis(groups: Groups) -> list[Api[Any]]:
    return [
        Api(FindCoordinatorRequest, 0, members.find_coordinator),
        Api(JoinGroupRequest, 0, partial(members.join_group, groups), is_long=True),
        Api(SyncGroupRequest, 0, partial(members.sync_group, groups), is_long=True),
        Api(HeartbeatRequest, 0, partial(members.heartbeat, groups)),
        Api(LeaveGroupAloneRequest, 0, partial(members.leave_group_alone, groups)),
        Api(LeaveGroupRequest, 3, partial(members.leave_group, groups)),
        Api(ConsumerGroupHeartbeatRequest, 0, members.refuse_consumer_protocol),
        Api(OffsetCommitRequest, 2, partial(offsets.offset_commit, groups)),
        Api(OffsetFetchRequest, 1, partial(offsets.offset_fetch, groups)),
        Api(OffsetDeleteRequest, 0, partial(offsets.offset_delete, groups)),
        Api(ListGroupsRequest, 0, partial(admin.list_groups, groups), is_long=True),
        Api(DescribeGroupsRequest, 0, partial(admin.describe_groups, groups), is_long=True),
        Api(DeleteGroupsRequest, 0, partial(admin.delete_groups, groups), is_long=True),
    ]
