"""An event loop whose clock jumps to whatever is next due."""

import asyncio
import selectors


class VirtualTime(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._pass
        super().__init__(selector)

    def time(self):
        return self.now

    def _pass(self, seconds):
        self.now += seconds
        assert self.now < 3600, "It stalled."
        return []
