"""TensorBoard events, written without importing torch."""

import os
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from koopmanrl.training.learner import Report

_LARGEST = 3e38  # in float32


class EventLog:
    """One file for each sitting of a run."""

    def __init__(self, folder: Path, after: int) -> None:
        self.step = after  # the last that has been logged
        sitting = len(list(folder.glob("events.out.tfevents.*")))
        path = folder / f"events.out.tfevents.{int(time.time())}.{sitting:03}.{os.getpid()}"
        self._writer = RecordWriter(path.open("xb"))
        self._write(file_version="brain.Event:2")
        # At a second start, TensorBoard drops what was logged after the checkpoint and will be logged again.
        self._write(step=after + 1, session_log=SessionLog(status=SessionLog.START))

    def _write(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _scalars(self, group: str, step: int, scalars: dict[str, float]) -> None:
        summary = Summary()
        for name, value in scalars.items():
            summary.value.add(tag=f"{group}/{name}", simple_value=max(-_LARGEST, min(value, _LARGEST)))
        self._write(step=step, summary=summary)

    def add(self, report: Report, seconds: float) -> None:
        for step, value, length in report.episodes:
            self._scalars("charts", step, {"episodic_return": value, "episodic_length": length, "SPS": step / seconds})
        # Rounds that take no new steps would be drawn over one another, so each moves on by one.
        self.step = max(report.step, self.step + bool(report.losses))
        if report.losses:
            self._scalars("losses", self.step, report.losses)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
