"""Runs, maintenance, gateways and the broker: how each is kept going, and when it is killed.

A victim's `step` is called again and again on a thread of its own.
"""

import random
import time

from localstack.process import LOOPBACK, free_port
from tests.soak.faults import FaultyStore
from tests.soak.program import Program
from tests.soak.site import NAMESPACE

_SHARES = {
    "gateway": 0.15,
    "merge": 0.06,
    "repair": 0.04,
    "consumer": 0.1,
    "reader": 0.1,
    "scan": 0.1,
    "kafka": 0.08,
    "broker": 0.005,
}  # and the rest are runs
_LEAD_KILLS = 30


class Schedule:
    """Keeps the kinds in step, so that all of them die throughout, on a machine of any speed."""

    def __init__(self, site, kills, without):
        shares = {kind: share for kind, share in _SHARES.items() if kind not in without}
        self.quotas = {kind: max(1, round(share * kills)) for kind, share in shares.items()}
        self.quotas["run"] = max(1, kills - sum(self.quotas.values()))
        self._site = site
        self._lead = min(_LEAD_KILLS / kills, 0.25)

    def is_due(self, kind):
        done = self._site.total("kills", kind)
        others = (self._progress(other) for other in self.quotas if other not in (kind, "broker"))
        if kind == "broker":  # its few are spread evenly, with none at the very start or end
            return done < self.quotas[kind] and (done + 0.5) / self.quotas[kind] <= min(others)
        return done < self.quotas[kind] and self._progress(kind) <= min(others) + self._lead

    def behind(self):
        """The kinds that are not done, the slowest first."""
        return sorted((k for k in self.quotas if self._progress(k) < 1), key=self._progress)

    def _progress(self, kind):
        return self._site.total("kills", kind) / self.quotas[kind]


class Victim:
    def __init__(self, site, schedule, weather, kind, name, seed):
        self.site, self.schedule, self.kind = site, schedule, kind
        self.chance = random.Random(f"{seed} {name}")
        self.store = FaultyStore(site, weather, kind, self.chance.random())
        self.program = Program(site, name, self.store.url)


class Job(Victim):
    """A command that ends by itself. Now and then one outlives the request that was aimed at."""

    _COMMANDS = {  # noqa: RUF012
        "run": ["run"],
        "merge": ["merge", f"{NAMESPACE}/*"],
        "repair": ["verify", "--repair"],
    }
    _IDLE_SECONDS = 15
    _usual_requests = 20

    def step(self):
        # Even while it is spared, ledgers must go on being offloaded.
        spared_until = time.monotonic() + self._IDLE_SECONDS
        while not (is_due := self.schedule.is_due(self.kind)) and time.monotonic() < spared_until:
            self.site.sleep(0.1)
        if not is_due and self.kind != "run":
            return
        self.store.work_requests = 0
        self.program.start("offloader", *self._COMMANDS[self.kind])
        if is_due:
            self.store.aim(self.program.killer(self.kind), *self._choose_moment())
        self.site.wait_until(lambda: not self.program.is_running(), f"{self.kind} to end")
        self.store.aim(None)
        if (code := self.program.end()) >= 0:
            self.site.count("exits", self.kind, code)
            self._usual_requests = (self._usual_requests + self.store.work_requests) // 2
            self.site.sleep(0.5)

    def _choose_moment(self):
        anywhere = "", self.chance.randint(0, self._usual_requests)
        if self.kind == "repair":  # it seldom has anything to write
            return anywhere
        upload = "PUT .*/(data|staging)/", self.chance.randrange(4)
        commit = "PUT .*/catalog/heads/", self.chance.randrange(8)
        return self.chance.choice([anywhere, anywhere, upload, commit])


class Gateway(Victim):
    _MOMENTS = ("PUT ", "PUT ", "GET .*/data/", "")
    _WAIT_FOR_MOMENT_SECONDS = 3

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.address = f"{LOOPBACK}:{free_port()}"
        self.kafka_address = f"{LOOPBACK}:{free_port()}"

    def step(self):
        program = self.program
        self.store.work_requests = 0
        program.start(
            "offloader", "serve", "--listen", self.address, "--kafka-listen", self.kafka_address
        )
        # A rival takes over after six seconds, so some lives must be longer than that.
        self._serve_until(lambda: self.store.work_requests)
        self._serve_for(self.chance.uniform(0, 12))
        self._serve_until(lambda: self.schedule.is_due(self.kind))
        self.store.aim(program.killer(self.kind), self.chance.choice(self._MOMENTS))
        self._serve_for(self._WAIT_FOR_MOMENT_SECONDS)
        self.store.aim(program.killer(self.kind))
        self._serve_until(lambda: False)
        self.store.aim(None)
        if (code := program.end()) >= 0:
            self.site.count("exits", self.kind, code)
            self.site.sleep(1)

    def _serve_until(self, condition):
        while self.program.is_running() and not condition():
            self.site.sleep(0.1)

    def _serve_for(self, seconds):
        end = time.monotonic() + seconds
        self._serve_until(lambda: time.monotonic() > end)


class Broker:
    """It dies with its bookie and its metadata store, in a run's work and with sends in flight."""

    def __init__(self, site, schedule, producers, runs):
        self._site, self._schedule, self._producers, self._runs = site, schedule, producers, runs

    def step(self):
        site, broker = self._site, self._site.broker
        self._require_alive()
        if not self._schedule.is_due("broker"):
            site.sleep(0.5)
            return
        with self._producers.without_java():
            site.wait_until(lambda: any(map(_is_at_work, self._runs)), "a run to be at work")
            self._producers.send_orders(pause=0)
            self._require_alive()
            broker.kill()
            site.say("Killed the broker")
            broker.start()
        site.count("kills", "broker", "elsewhere")

    def _require_alive(self):
        if not self._site.broker.process.is_running():
            raise AssertionError("The broker has died by itself.")


def _is_at_work(job):
    return job.program.is_running() and job.store.work_requests > 6
