"""The faulty store as one program sees it, which is also where a kill is aimed from."""

import random
import re
import threading
import time

from tests.support.fault_proxy import SLOW_DOWN, Answer, FaultProxy

_FAILING_SHARE = 0.04
_DELAYED_SHARE, _LONGEST_DELAY_SECONDS = 0.01, 1.5
_OUTAGE_SECONDS, _SECONDS_BETWEEN_OUTAGES = (2, 12), (40, 160)
# A program that asks for one of these has started, and has turned to a partition.
_WORK = re.compile("/(catalog/heads|catalog/pages|data|staging|gateway)/")


class Weather:
    """Whether the store is down for everybody."""

    def __init__(self, site, seed):
        self.is_down = False
        self._site = site
        self._chance = random.Random(seed)

    def have_an_outage(self, is_over):
        if not is_over.wait(self._chance.uniform(*_SECONDS_BETWEEN_OUTAGES)):
            self._site.count("outages")
            self.is_down = True
            is_over.wait(self._chance.uniform(*_OUTAGE_SECONDS))
            self.is_down = False


class FaultyStore(FaultProxy):
    def __init__(self, site, weather, user, seed):
        super().__init__(site.store.endpoint_url, seed=seed)
        self.work_requests = 0
        self._site, self._user = site, user
        self._delays = random.Random(seed)
        self._aim = None
        self._aim_lock = threading.Lock()
        self.inject(SLOW_DOWN, when=lambda _: weather.is_down)
        self.be_flaky(_FAILING_SHARE)

    def aim(self, action, pattern="", skip=0):
        """Call `action` at a request for real work that matches, as in `PUT .*/data/`.

        It is called either before the store has the request, or a moment later.
        """
        with self._aim_lock:
            self._aim = action and [action, pattern, skip]

    def admit(self, request):
        self._site.count("requests")
        if request.method == "GET" and "/data/" in request.key:
            self._site.count("fetches", self._user)
        if _WORK.search(request.key) and (action := self._take_aim(request)):
            if self._delays.random() < 0.5:
                action(request)
            else:
                threading.Timer(self._delays.uniform(0, 0.03), action, [request]).start()
        self._trouble(request)

    def _take_aim(self, request):
        with self._aim_lock:
            self.work_requests += 1
            if not self._aim or not re.match(self._aim[1], f"{request.method} {request.key}"):
                return None
            action, _, skip = self._aim
            self._aim = [*self._aim[:2], skip - 1] if skip else None
            return None if skip else action

    def _trouble(self, request):
        super().admit(request)
        self.requests.clear()
        if fault := request.fault:
            self._site.count("faults", "error" if isinstance(fault, Answer) else fault.name)
        elif self._delays.random() < _DELAYED_SHARE:
            self._site.count("faults", "delay")
            time.sleep(self._delays.uniform(0.1, _LONGEST_DELAY_SECONDS))
