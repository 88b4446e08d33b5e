"""A process that the soak starts again and again, and kills."""

import os
import re
import signal
import sys
import threading
from pathlib import Path

from localstack.process import LOOPBACK, Process
from localstack.s3 import AWS_ENVIRONMENT
from localstack.server import inherited_environment

# An outage may fail a command (1) or some of its topics (3). Nothing may be lost (4).
_EXITS_UNDER_FAULTS = (0, 1, 3, -signal.SIGKILL)
# A job that meets a bug on one topic goes on, and calls it "unexpected" without a traceback.
_ALARM = re.compile(
    r"(?m)^.*Traceback \(.*\n(?: .*\n)*.*|^.*(?:\b[Gg]aps?\b|[Dd]amaged|:\s+unexpected\s+\w+\().*"
)


class Program(Process):
    """Its folder is in the site's, so that it cannot outlive the soak."""

    def __init__(self, site, name, endpoint_url=None):
        super().__init__(site.folder / name)
        self.folder.mkdir()
        self._site = site
        self._log_start = 0
        self._killing = threading.Lock()
        self._environment = {
            **inherited_environment(),
            **AWS_ENVIRONMENT,
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
            "AWS_ENDPOINT_URL": endpoint_url or site.store.endpoint_url,
            "OFFLOADER_STORE__ENDPOINT_URL": endpoint_url or site.store.endpoint_url,
            "OFFLOADER_CONFIG": str(site.config),
            "NO_PROXY": LOOPBACK,
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "TMPDIR": str(self.folder),
        }

    @property
    def pid(self):
        return self._child.pid

    def start(self, module, *arguments):
        self._site.sleep(0)
        self._write_log(f"python -m {module} {' '.join(map(str, arguments))}")
        self._log_start = self.log.stat().st_size
        # The folder among its arguments tells it from a stranger who is later given its id.
        marker = f"-Xsoak={self.folder}"
        self.launch([sys.executable, marker, "-m", module, *map(str, arguments)], self._environment)

    def is_running(self):
        return self._child is not None and self._child.poll() is None

    def killer(self, *figure):
        """A function that kills this very process, and counts that only if it was still alive."""
        child = self._child

        def kill(request=None):
            with self._killing:
                if child.poll() is not None:
                    return
                child.kill()
                if child.wait() == -signal.SIGKILL:
                    self._site.count("kills", *figure, _moment(request))
                    self._write_log(f"killed at {request and (request.method, request.key)}")

        return kill

    def end(self):
        """Kill it without counting that, if it still runs, and judge how it has behaved."""
        with self._killing:
            self._child.kill()
            code = self._child.wait()
        if violation := misbehaviour(code, self.output()):
            self._site.report(f"{self.folder.name} {violation}")
        return code

    def output(self):
        with self.log.open(errors="replace") as log:
            log.seek(self._log_start)
            return log.read()

    def _write_log(self, text):
        with self.log.open("a") as log:
            print(f"\n== {self._site.seconds():.2f}s: {text}", file=log)


def misbehaviour(code, output):
    """What a process has done that no fault excuses, or None."""
    has_stopped_serving = "Serving at " in output and code != -signal.SIGKILL
    if code not in _EXITS_UNDER_FAULTS or has_stopped_serving:
        return f"exited with {code}: {output[-600:]}"
    alarm = _ALARM.search(output)
    return alarm and f"said: {alarm[0][-600:]}"


def _moment(request):
    if request is None:
        return "elsewhere"
    return "read" if request.method in ("GET", "HEAD") else "write"
