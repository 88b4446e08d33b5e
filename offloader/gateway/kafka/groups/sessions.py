"""When a group's members and rebalances time out, by this gateway's clock alone.

The gateway that hears from a member shows that by changing its `heartbeat` word in the bucket. It
then answers for a third of the session timeout without writing. So another gateway, which sees one
word stay for a session timeout and a third, knows that the member's session is over.
"""

import math
from dataclasses import dataclass

from offloader.catalog.groups import Group, Member, State
from offloader.gateway.kafka.groups import membership

_RENEWALS_PER_SESSION = 3


@dataclass
class _Session:
    heartbeat: str
    expires_at: float
    renew_at: float = -math.inf  # Another gateway's word covers nothing that we hear.
    is_heard: bool = False  # since the word was written


class Sessions:
    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._phase: tuple[State, int, str] | None = None
        self._phase_seen_at = 0.0

    @property
    def next_expiry(self) -> float:
        return min((each.expires_at for each in self._sessions.values()), default=math.inf)

    def observe(self, group: Group, now: float) -> None:
        """`group` is what the bucket had at some time before `now`."""
        self._sessions = {each.id: self._session(each, now) for each in group.members}
        if self._phase != _phase(group):
            self._phase, self._phase_seen_at = _phase(group), now

    def hear(self, member: Member, now: float) -> None:
        session = self._sessions[member.id] = self._session(member, now)
        session.expires_at = max(session.expires_at, now + _timeout(member))
        session.is_heard = True

    def is_renewal_due(self, now: float) -> bool:
        return any(each.is_heard and each.renew_at <= now for each in self._sessions.values())

    def without_overdue(self, group: Group, now: float) -> Group:
        expired = {name for name, each in self._sessions.items() if each.expires_at <= now}
        group = membership.remove(group, expired)
        longest_ms = max((each.rebalance_timeout_ms for each in group.members), default=0)
        if self._phase == _phase(group) and now >= self._phase_seen_at + longest_ms / 1000:
            return membership.end_overdue_rebalance(group)
        return group

    def renewed(self, group: Group, word: str) -> Group:
        """For all who were heard, so that one write serves them all."""
        heard = {name for name, each in self._sessions.items() if each.is_heard}
        members = (
            each.changed(heartbeat=word) if each.id in heard else each for each in group.members
        )
        return group.changed(members=tuple(members))

    def note_renewal(self, group: Group, word: str, began_at: float) -> None:
        for member in group.members:
            if member.heartbeat == word:
                expires_at = self._sessions[member.id].expires_at
                renew_at = began_at + _timeout(member) / _RENEWALS_PER_SESSION
                self._sessions[member.id] = _Session(word, expires_at, renew_at)

    def _session(self, member: Member, now: float) -> _Session:
        known = self._sessions.get(member.id)
        if known and known.heartbeat == member.heartbeat:
            return known
        return _Session(member.heartbeat, now + _timeout(member) * (1 + 1 / _RENEWALS_PER_SESSION))


def _timeout(member: Member) -> float:
    return member.session_timeout_ms / 1000


def _phase(group: Group) -> tuple[State, int, str]:
    """With the leader, since the generations of a deleted group start again."""
    return group.state, group.generation, group.leader
