"""One thread that runs the jobs of concurrent requests in shared batches."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..pipeline import NVVTextToSpeechPipeline
from ..pipeline.jobs import Job

MAX_SECONDS_AHEAD = 30
_GATHER_SECONDS = 0.03


@dataclass
class _Mailbox:
    """A job's outputs, then its error or `None`. Each count has one thread that writes it."""

    loop: asyncio.AbstractEventLoop
    queue: asyncio.Queue[dict[str, Any] | Exception | None] = field(default_factory=asyncio.Queue)
    samples_made: int = 0
    samples_read: int = 0

    def post(self, item: dict[str, Any] | Exception | None) -> None:
        self.samples_made += len(item["audio"]) if isinstance(item, dict) else 0
        self.loop.call_soon_threadsafe(self.queue.put_nowait, item)


class Batcher:
    """Jobs take turns, a batch at a time. One that is `MAX_SECONDS_AHEAD` of its reader waits for it."""

    def __init__(self, tts: NVVTextToSpeechPipeline, batch_size: int) -> None:
        self.tts, self.batch_size = tts, batch_size
        self._line: dict[Job, _Mailbox] = {}
        self._changed = threading.Condition()
        self._is_running = False

    @contextmanager
    def running(self) -> Iterator[None]:
        self._is_running = True
        (worker := threading.Thread(target=self._work, name="ditar-batcher", daemon=True)).start()
        try:
            yield
        finally:
            with self._changed:
                self._is_running = False
                self._changed.notify()
            worker.join()

    async def outputs(self, job: Job) -> AsyncGenerator[dict[str, Any]]:
        """The job's outputs in order. Raises what the job raised. Closing it stops the job."""
        mailbox = _Mailbox(asyncio.get_running_loop())
        with self._changed:
            self._line[job] = mailbox
            self._changed.notify()
        try:
            while (item := await mailbox.queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                with self._changed:
                    mailbox.samples_read += len(item["audio"])
                    self._changed.notify()
                yield item
        finally:
            job.cancelled = True
            with self._changed:
                del self._line[job]

    def _work(self) -> None:
        company = 0
        while self._wait(company):
            company = self._run_batch()

    def _wait(self, company: int) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._ready() or not self._is_running)
            # Clients that were just answered ask again a moment later, and would miss the batch.
            self._changed.wait_for(lambda: len(self._ready()) >= min(company, self.batch_size), _GATHER_SECONDS)
            return self._is_running

    def _ready(self) -> dict[Job, _Mailbox]:
        with self._changed:
            return {
                job: mailbox
                for job, mailbox in self._line.items()
                if not job.done and mailbox.samples_made - mailbox.samples_read < MAX_SECONDS_AHEAD * job.sampling_rate
            }

    def _run_batch(self) -> int:
        """Returns how many jobs were in it or wait for the next."""
        ready = self._ready()
        jobs = list(ready)
        # Scorers are slow and may fail to load, so jobs that need none stay out of their batches.
        before = {job: job.takes_started for job in jobs if job.selector is jobs[0].selector}
        failure = None
        try:
            for job, output in self.tts.advance(list(before), self.batch_size):
                ready[job].post(output)
        except Exception as error:
            failure = error
        served = [job for job, count in before.items() if job is jobs[0] or job.takes_started > count]
        with self._changed:
            company = len({*served, *self._ready()})
            for job in served:
                if job not in self._line:
                    continue
                self._line[job] = self._line.pop(job)
                job.cancelled |= failure is not None
                if job.done:
                    ready[job].post(failure)
        return company
