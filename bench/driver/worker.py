"""A process that holds one model and runs a step for each line of JSON, and can be paused."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from typing import Any

Message = dict[str, Any]


class Worker:
    def __init__(self, command: list[str]) -> None:
        # In a group of its own, the system ends a paused worker if the driver is killed.
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, preexec_fn=os.setpgrp
        )
        assert self.process.stdout
        self.replies = self.process.stdout
        self.slices: list[tuple[float, float]] = []
        # The loss, gradient norm and resident bytes of the plain step.
        self.plain_step = self.finish()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()

    def ask(self, request: Message) -> Message:
        self.send(request)
        return self.finish()

    def send(self, request: Message) -> None:
        self.slices = []
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def run_slice(self, seconds: float | None) -> bool:
        """Lets it run for so long at most, and says whether its reply is ready."""
        start = time.time()
        self.process.send_signal(signal.SIGCONT)
        is_ready = bool(select.select([self.replies], [], [], seconds)[0])
        # An idle worker is paused too, since its threads spin for a while.
        self.process.send_signal(signal.SIGSTOP)
        self.slices.append((start, time.time()))
        return is_ready

    def finish(self) -> Message:
        self.run_slice(None)
        return self.reply()

    def reply(self) -> Message:
        """The reply that is ready. A step's `seconds` leave out the pauses."""
        line = self.replies.readline()
        if not line:
            self.process.send_signal(signal.SIGCONT)
            sys.exit(f"a worker stopped with status {self.process.wait()}")
        reply = dict(json.loads(line))
        if "ended_at" in reply:
            end = reply.pop("ended_at")
            start = end - reply["seconds"]
            overlaps = (min(end, until) - max(start, since) for since, until in self.slices)
            reply["seconds"] = sum(overlap for overlap in overlaps if overlap > 0)
        return reply
