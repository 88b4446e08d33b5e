"""Gateways that serve groups from one store in memory, in virtual time, and members for them."""

import asyncio
import inspect
import random
import struct
from collections import Counter
from datetime import timedelta
from functools import partial, wraps
from types import SimpleNamespace

from kio.schema.delete_groups.v2 import DeleteGroupsRequest
from kio.schema.describe_groups.v5 import DescribeGroupsRequest
from kio.schema.errors import ErrorCode
from kio.schema.heartbeat.v4 import HeartbeatRequest
from kio.schema.join_group.v9.request import JoinGroupRequest, JoinGroupRequestProtocol
from kio.schema.leave_group.v5.request import LeaveGroupRequest, MemberIdentity
from kio.schema.list_groups.v5 import ListGroupsRequest
from kio.schema.offset_commit.v8 import request as commit
from kio.schema.offset_fetch.v7.request import OffsetFetchRequest, OffsetFetchRequestTopic
from kio.schema.sync_group.v5.request import SyncGroupRequest, SyncGroupRequestAssignment

from offloader.catalog.groups import group_key, load_group, save_group
from offloader.errors import StoreUnavailableError, UnknownTopicError
from offloader.gateway.kafka.access import Access
from offloader.gateway.kafka.calls import Call
from offloader.gateway.kafka.failures import Failures
from offloader.gateway.kafka.groups.apis import group_apis
from offloader.gateway.kafka.groups.registry import Groups
from offloader.gateway.metrics import Metrics
from tests.support.fake_time import run_in_fake_time
from tests.support.memory_store import MemoryStore

GROUP, TOPIC = "billing", "acme/shop/orders"
SESSION_SECONDS, REBALANCE_SECONDS = 30, 60


def simulate(story, seed=0):
    """Run `await story(world)`."""
    random.seed(seed)  # for the gateways' pauses
    return run_in_fake_time(story(World(seed)))


def simulated(test):
    """For an `async` test whose first argument is the World."""

    @wraps(test)
    def run(**parameters):
        simulate(partial(test, **parameters))

    _, *rest = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature(rest)
    return run


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.store = MemoryStore()
        self.failures = 0.0  # the chance that a call fails before it has effect, and again after
        self.pauses = 0.0  # the chance that it takes many seconds
        self.stall = 0  # seconds for which a write is held up on its way
        self.read_stall = 0  # likewise for a read
        self.partition_count = 2000
        self.reported = []
        self.gateways = [SimulatedGateway(self) for _ in range(3)]

    @property
    def now(self):
        return asyncio.get_running_loop().time()

    @property
    def group(self):
        return load_group(self.store, group_key(GROUP)).group

    @property
    def calls(self):
        return Counter(operation for operation, _ in self.store.calls)

    def member(self, gateway=0, **options):
        return Member(self.gateways[gateway], **options)

    async def stable(self, *members):
        """One rebalance of them all, of which the first is to be the leader."""
        if not self.group.members:
            await members[0].join()
        newcomers = [asyncio.create_task(each.join()) for each in members if not each.id]
        old = [each for each in members if each.id]
        await asyncio.sleep(1)
        await asyncio.gather(*newcomers, *(each.join() for each in old))
        await asyncio.gather(*(each.sync() for each in members))
        return members

    async def partition(self, topic, index):
        if not 0 <= index < self.partition_count:
            raise UnknownTopicError(f"{topic} has no partition {index}.")

    async def call(self, function, *arguments):
        await asyncio.sleep(self.stall if function is save_group else self.read_stall)
        await self._travel()
        result = function(*arguments)
        await self._travel()
        return result

    async def _travel(self):
        is_slow = self.chance.random() < self.pauses
        await asyncio.sleep(self.chance.uniform(0.005, 20 if is_slow else 0.03))
        if self.chance.random() < self.failures:
            raise StoreUnavailableError("The store is down.")


class SimulatedGateway:
    def __init__(self, world):
        self._world = world
        self._tasks = set()
        self._paused_until = None
        self.restart()

    def restart(self):
        """As after a kill."""
        for task in self._tasks:
            task.cancel()
        storage = SimpleNamespace(
            tiers=SimpleNamespace(catalog=self._world),
            watch=SimpleNamespace(require_known_format=lambda: None),
        )
        services = SimpleNamespace(
            storage=storage, spawn=self._spawn, report=self._report, metrics=Metrics()
        )
        self.groups = Groups(services, self._world, Failures(services), self)
        self._apis = {api.request: api for api in group_apis(self.groups)}

    def pause(self, seconds):
        """Its calls to the store."""
        self._paused_until = self._world.now + seconds

    async def call(self, function, *arguments):
        if self._paused_until:
            await asyncio.sleep(self._paused_until - self._world.now)
        return await self._world.call(function, *arguments)

    @property
    def tasks(self):
        return len(self._tasks)

    @property
    def is_idle(self):
        return not self._tasks

    async def ask(self, request, access):
        """Raises ConnectionError if it is killed meanwhile."""
        client = SimpleNamespace(peer="127.0.0.1:1", access=access)
        call = Call(client, request.__version__, "test")
        task = self._spawn(self._apis[type(request)].answer(request, call))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise ConnectionError
        return task.result()

    def _spawn(self, work):
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _report(self, what, error):
        self._world.reported.append(f"{what}: {error!r}")


class Token:
    """In place of a broker, which lets it consume the topics of its tenants."""

    def __init__(self, *tenants):
        self.tenants = set(tenants)
        self.deleted_namespaces = set()
        self.failure = None
        self.delay = 0  # seconds that the broker takes to answer
        self.access = Access(SimpleNamespace(enter=lambda _: self))

    async def authenticate(self):
        if self.failure:
            raise self.failure

    async def may_consume(self, topic, subscription):
        if self.delay:
            await asyncio.sleep(self.delay)
        if topic.namespace in self.deleted_namespaces:
            raise UnknownTopicError(f"There is no topic {topic}.")
        return topic.tenant in self.tenants


def subscription(*topics):
    names = b"".join(struct.pack(">h", len(each)) + each.encode() for each in topics)
    return struct.pack(">hi", 0, len(topics)) + names + struct.pack(">i", -1)


class Member:
    """One request a method. As the leader, it deals out six partitions, each as one byte."""

    def __init__(
        self, gateway, *, instance=None, topics=(TOPIC,), protocols=("range",), token=None
    ):
        self.gateway = gateway
        self.instance = instance
        self.metadata = subscription(*topics)
        self.protocols = protocols
        self.token = token or Token("acme")
        self.group, self.id, self.generation = GROUP, "", -1
        self.session_seconds = SESSION_SECONDS
        self.followers, self.partitions = [], []

    async def ask(self, request):
        return await self.gateway.ask(request, self.token.access)

    async def join(self, protocol_type="consumer"):
        joined = await self.ask(
            JoinGroupRequest(
                **self._identity(),
                session_timeout=timedelta(seconds=self.session_seconds),
                rebalance_timeout=timedelta(seconds=REBALANCE_SECONDS),
                protocol_type=protocol_type,
                protocols=tuple(
                    JoinGroupRequestProtocol(name=name, metadata=self.metadata)
                    for name in self.protocols
                ),
            )
        )
        if joined.error_code is ErrorCode.member_id_required:
            self.id = joined.member_id
            return await self.join()
        if not joined.error_code:
            self.id, self.generation = joined.member_id, joined.generation_id
            self.followers = [each.member_id for each in joined.members]
        return joined

    async def sync(self):
        assignments = tuple(
            SyncGroupRequestAssignment(
                member_id=each, assignment=bytes(range(place, 6, len(self.followers)))
            )
            for place, each in enumerate(self.followers)
        )
        synced = await self.ask(
            SyncGroupRequest(
                **self._identity(), generation_id=self.generation, assignments=assignments
            )
        )
        self.partitions = list(synced.assignment)
        return synced.error_code

    async def heartbeat(self):
        request = HeartbeatRequest(**self._identity(), generation_id=self.generation)
        return (await self.ask(request)).error_code

    async def beat_for(self, seconds):
        """The last answer: the first error, if there is one."""
        for _ in range(seconds // 3):
            await asyncio.sleep(3)
            if code := await self.heartbeat():
                break
        return code

    async def leave(self):
        identity = MemberIdentity(member_id=self.id, group_instance_id=self.instance)
        left = await self.ask(LeaveGroupRequest(group_id=self.group, members=(identity,)))
        return left.error_code or left.members[0].error_code

    async def commit(self, offsets, topic=TOPIC, metadata=None):
        partitions = tuple(
            commit.OffsetCommitRequestPartition(
                partition_index=index, committed_offset=offset, committed_metadata=metadata
            )
            for index, offset in offsets.items()
        )
        answer = await self.ask(
            commit.OffsetCommitRequest(
                **self._identity(),
                generation_id_or_member_epoch=self.generation,
                topics=(commit.OffsetCommitRequestTopic(name=topic, partitions=partitions),),
            )
        )
        (code,) = {each.error_code for each in answer.topics[0].partitions}
        return code

    async def committed(self, partitions=(0,), topic=TOPIC):
        """The offset of each partition, or its error."""
        asked = OffsetFetchRequestTopic(name=topic, partition_indexes=tuple(partitions))
        answer = await self.ask(OffsetFetchRequest(group_id=self.group, topics=(asked,)))
        return {
            each.partition_index: each.error_code or each.committed_offset
            for each in answer.topics[0].partitions
        }

    async def describe(self):
        request = DescribeGroupsRequest(groups=(self.group,), include_authorized_operations=False)
        return (await self.ask(request)).groups[0]

    async def listed(self, **filters):
        answer = await self.ask(ListGroupsRequest(**filters))
        return answer.error_code or [each.group_id for each in answer.groups]

    async def delete(self):
        answer = await self.ask(DeleteGroupsRequest(groups_names=(self.group,)))
        return answer.results[0].error_code

    def _identity(self):
        return {"group_id": self.group, "member_id": self.id, "group_instance_id": self.instance}
