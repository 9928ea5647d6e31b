"""TensorBoard events, written without importing torch."""

import os
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from koopmanrl.training.learner import Report


class EventLog:
    """One file for each sitting of a run."""

    def __init__(self, folder: Path, after: int) -> None:
        self.step = after  # the last that has been logged
        sitting = len(list(folder.glob("events.out.tfevents.*")))
        self._writer = RecordWriter(
            (folder / f"events.out.tfevents.{int(time.time())}.{sitting:03}.{os.getpid()}").open("xb")
        )
        self._write(Event(file_version="brain.Event:2"))
        # At a second start, TensorBoard drops what was logged after the checkpoint and will be logged again.
        self._write(Event(step=after + 1, session_log=SessionLog(status=SessionLog.START)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())

    def _scalars(self, step: int, scalars: dict[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=max(-3e38, min(value, 3e38))) for tag, value in scalars.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def add(self, report: Report, seconds: float) -> None:
        for step, value, length in report.episodes:
            charts = {"episodic_return": value, "episodic_length": length, "SPS": step / seconds}
            self._scalars(step, {f"charts/{name}": number for name, number in charts.items()})
        # Rounds that take no new steps would be drawn over one another, so each moves on by one.
        self.step = max(report.step, self.step + bool(report.losses))
        if report.losses:
            self._scalars(self.step, {f"losses/{name}": loss for name, loss in report.losses.items()})
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
