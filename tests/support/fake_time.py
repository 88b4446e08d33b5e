"""An event loop that skips the time in which nothing would happen."""

import asyncio
import selectors


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if ready := super().select(0):
            return ready
        assert timeout is not None, "Everything waits for ever."
        self.now += timeout
        assert self.now < 3600, "It stalled."
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def run_in_fake_time(coroutine):
    """It may use pairs of sockets, but no threads."""
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(coroutine)


def now():
    """Seconds since the start."""
    return asyncio.get_running_loop().time()
