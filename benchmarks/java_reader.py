"""A stock Java client, in one JVM that stays warm from one measurement to the next."""

import subprocess
from pathlib import Path

from benchmarks.measuring import Sample
from localstack import programs
from localstack.jvm import java_command


class JavaReader:
    def __init__(self, program: str = "Drain", jars: Path | None = None) -> None:
        """Pulsar's Reader, or another program in `java/` with the folder of its jars."""
        command = java_command(programs.pulsar_version(), heap="1g", quick_start=False)
        if jars:
            command[-1] = jars / "*"
        self._process = subprocess.Popen(
            [*command, Path(__file__).parent / f"java/{program}.java"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def read(self, service_url: str, topic: str, messages: int, seconds: float = 600) -> Sample:
        """From the earliest message, until it has that many or the time is up.

        Start-up runs from making the client to the first messages, and leaves out the JVM's own.
        """
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(service_url, topic, messages, seconds, file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("drained "):
                first, count, startup, steady = map(float, line.split()[1:])
                return Sample((count - first) / steady, startup, startup + steady, count, 0)
            print(line, end="")
        raise RuntimeError(f"The Java client failed on {topic}.")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
