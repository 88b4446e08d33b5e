"""One soak, from starting the servers to the checker's verdict."""

import itertools
import threading
import time
import traceback
from contextlib import ExitStack, closing
from functools import partial

from tests.soak.archive import DamageError
from tests.soak.checker import Log, Reading, check_bucket
from tests.soak.faults import Weather
from tests.soak.producers import Producers
from tests.soak.program import Program
from tests.soak.readers import REPEATS, Reader
from tests.soak.records import Record
from tests.soak.site import NAMESPACE, PARTITIONS, PATIENCE_SECONDS, StoppedError
from tests.soak.victims import Broker, Gateway, Job, Schedule
from tests.support import topics

_PROGRESS_SECONDS = 15
_MOST_SHOWN = 5  # violations of one check, or of the processes before the soak gives up


class Soak:
    def __init__(self, site, kills, seed, without):
        self._site, self._seed = site, seed
        self._schedule = Schedule(site, kills, without)
        self._weather = Weather(site, seed)
        self._command = Program(site, "command")
        self._oldest_hot = {}  # each partition's ledger, when the kills were done

    def run(self):
        site = self._site
        site.say("Starting Pulsar and MinIO")
        site.start()
        self._offloader("run")  # which takes the holds
        with closing(Producers(site, self._seed)) as producers:
            site.say("Writing a first history")
            for _ in range(100):
                producers.send_orders(pause=0)
                producers.send_documents_and_payments(pause=0)
            self._offloader("run")
            readers = self._kill_and_read(producers)
        site.say("Offloading the rest")
        self._offload_everything()
        site.say("Checking")
        self._check(producers.record.path, readers)
        self._offloader("verify", "--deep")

    def _kill_and_read(self, producers):
        site, weather = self._site, self._weather

        def make(victim, kind, name=None, **options):
            return victim(site, self._schedule, weather, kind, name or kind, self._seed, **options)

        runs = [make(Job, "run", f"run-{number}") for number in (1, 2)]
        jobs = [*runs, make(Job, "merge"), make(Job, "repair")]
        gateways = [make(Gateway, "gateway", f"gateway-{number}") for number in (1, 2)]
        kinds = [kind for kind in REPEATS if kind in self._schedule.quotas]
        readers = [make(Reader, kind, producers=producers, gateways=gateways) for kind in kinds]
        broker = Broker(site, self._schedule, producers, runs)
        with ExitStack() as stack:
            for victim in (*jobs, *gateways, *readers):
                stack.callback(victim.store.close)
            serving = stack.enter_context(_Threads(site))
            storm = stack.enter_context(_Threads(site))
            stack.callback(site.stopping.set)
            serving.repeat(*(victim.step for victim in (*jobs, *gateways, *readers)))
            storm.repeat(producers.send_orders, producers.send_documents_and_payments)
            storm.repeat(broker.step, partial(weather.have_an_outage, storm.is_over))
            self._wait_for_kills()
            storm.end()
            self._oldest_hot = {each: site.hot_ledgers(each)[0] for each in PARTITIONS}
            site.say("Letting the readers reach the end")
            producers.send_last()
            for reader in readers:
                reader.finish()
            for reader in readers:
                site.wait_until(reader.has_finished.is_set, f"the {reader.kind} to reach the end")
        for victim in (*jobs, *gateways):
            victim.program.end()
        site.stopping.clear()
        return readers

    def _wait_for_kills(self):
        site, wanted = self._site, sum(self._schedule.quotas.values())
        kills, last_kill_at, shown_at = 0, time.monotonic(), time.monotonic()
        while behind := self._schedule.behind():
            site.sleep(0.5)
            if len(site.violations) >= _MOST_SHOWN:
                raise StoppedError
            now = time.monotonic()
            if site.total("kills") > kills:
                kills, last_kill_at = site.total("kills"), now
            if now > last_kill_at + PATIENCE_SECONDS:
                raise AssertionError(f"Nothing has done any work to be killed in: {behind}")
            if now > shown_at + _PROGRESS_SECONDS:
                shown_at, faults = now, site.total("faults")
                slowest = next((kind for kind in behind if kind != "broker"), "broker")
                site.say(f"{kills} of {wanted} kills, {faults} faults; slowest: {slowest}")

    def _offload_everything(self):
        site = self._site
        for partition in PARTITIONS:
            topics.seal(site.broker.admin, f"{NAMESPACE}/{partition}")
        self._offloader("run")

    def _offloader(self, *arguments):
        """With a sound store, so it must succeed."""
        command = self._command
        command.start("offloader", *arguments)
        self._site.wait_until(lambda: not command.is_running(), f"`{arguments[0]}` to end")
        if code := command.end():
            self._site.report(f"`{' '.join(arguments)}` exited with {code}: {command.output()}")

    def _check(self, receipts, readers):
        site, stored = self._site, {}
        for partition in PARTITIONS:
            try:
                stored[partition] = list(site.archive.messages(partition))
                ledgers = [segment["ledger"] for segment in site.archive.segments(partition)]
            except DamageError as error:
                site.report(f"{partition}: {error}")
                return
            trimmed = sum(ledger < self._oldest_hot[partition] for ledger in ledgers)
            site.count("ledgers", "trimmed", by=trimmed)
            site.count("ledgers", "hot", by=len(ledgers) - trimmed)
            site.count("stored", by=len(stored[partition]))
            if not trimmed:
                site.report(f"{partition} was never trimmed, so its readers prove nothing")
        sends = list(Record(receipts).read())
        for send in sends:
            site.count("sent", send["outcome"], by=len(send["messages"]))
        self._report("the bucket", check_bucket(sends, stored))
        logs = {partition: Log(messages) for partition, messages in stored.items()}
        for reader in readers:
            for each in reader.passes:
                reading = Reading(logs, REPEATS[reader.kind])
                self._report(each.name, reading.check(Record(each.record.path).read()))
                self._report(each.name, reading.check_reached(each.goal))
                site.count("passes", reader.kind)
                site.count("deliveries", reader.kind, by=reading.deliveries)
                site.count("repeats", reader.kind, by=reading.repeated)
                site.count("saved", reader.kind, by=reading.saved)
            if reader.kind == "kafka" and not site.total("saved", reader.kind):
                site.report("No commit of the Kafka group was stored, so it could repeat anything")

    def _report(self, who, violations):
        for violation in itertools.islice(violations, _MOST_SHOWN):
            self._site.report(f"{who}: {violation}")
        if more := sum(1 for _ in violations):
            self._site.report(f"{who}: and {more} more")


class _Threads:
    """Each repeats a step until the end. One that fails ends the soak."""

    def __init__(self, site):
        self.is_over = threading.Event()
        self._site = site
        self._threads = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()

    def repeat(self, *steps):
        for step in steps:
            self._threads.append(threading.Thread(target=self._repeat, args=[step], daemon=True))
            self._threads[-1].start()

    def end(self):
        self.is_over.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, step):
        try:
            while not self.is_over.is_set():
                step()
        except StoppedError:
            pass
        except Exception:
            self._site.report(traceback.format_exc())
            self._site.stopping.set()
