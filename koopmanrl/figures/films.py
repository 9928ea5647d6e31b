"""Moving pictures: an animated plot of one start, and what an environment renders."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from PIL import Image

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import atomic
from koopmanrl.figures.scene import Scene
from koopmanrl.figures.style import COLOURS, GREY, styled, wrapped

_FRAMES, _FRAME_TIME = 60, 70  # of an animated plot; milliseconds
_MOST_FRAMES, _SHORTEST_FRAME = 400, 20  # of a video. Viewers slow a GIF of shorter frames down.


def _save(frames: list[Image.Image], milliseconds: float, file: Path) -> None:
    with atomic(file) as scratch:
        frames[0].save(scratch, "GIF", save_all=True, append_images=frames[1:], duration=round(milliseconds), loop=0)


def animate(scene: Scene, file: Path) -> None:
    """The first start, with and without control: its path on the plane or, for many states, their profile."""
    (x, u, _), free = scene.controlled[0], scene.uncontrolled[0].x
    with styled(3.0) as figure:
        canvas, (left, right) = FigureCanvasAgg(figure), figure.subplots(1, 2)
        shown: dict[Line2D, Callable[[int], Any]] = {}  # what each line holds after so many steps

        def grow(line: Line2D) -> None:
            points = np.array(line.get_data())
            line.set(marker="o", markevery=[-1])
            shown[line] = lambda stop: points[:, :stop]

        def profile(rows: Array, **style: Any) -> None:
            rows = rows if scene.is_field else (rows - scene.seen.mean(axis=0)) / scene.spread
            (line,) = left.plot(rows[0], **style, **({} if scene.is_field else {"linestyle": "", "marker": "o"}))
            left.update_datalim([(0, rows.min()), (0, rows.max())])
            shown[line] = lambda stop: (np.arange(rows.shape[1]), rows[:stop][-1])

        for rows, style in (
            (free, {"color": GREY, "label": "no control"}),
            (x, {"color": COLOURS[0], "label": "controlled"}),
        ):
            if scene.many and not scene.given_plane:
                profile(rows, **style)
                left.set(xlabel="state", ylabel="the field" if scene.is_field else "standard deviations")
            else:
                grow(left.plot(*scene.on_plane(rows), **style)[0])
        if not scene.many or scene.given_plane:
            scene.label_plane(left)
        for line in right.plot(scene.times(u), u, drawstyle="steps-post"):
            grow(line)
        right.set(xlabel=scene.time_label, ylabel="action")
        figure.suptitle(wrapped(scene.title), fontsize=9)
        figure.legend(loc="outside lower center", ncols=3)
        canvas.draw()
        figure.set_layout_engine("none")
        for line in shown:
            line.set_animated(True)
        canvas.draw()
        background, frames = canvas.copy_from_bbox(figure.bbox), []
        for stop in np.unique(np.linspace(1, max(len(x), len(free)), _FRAMES).astype(int)):
            canvas.restore_region(background)
            for line, points in shown.items():
                line.set_data(*points(stop))
                figure.draw_artist(line)
            frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    palette = frames[-1].quantize(64)
    _save([frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames], _FRAME_TIME, file)


class Camera:
    """Takes what an environment renders during an episode of at most `steps`, to be shown at its own speed."""

    def __init__(self, env: gymnasium.Env, steps: int) -> None:
        self._env, self._frames = env, list[Image.Image]()
        self._step_time = 1000 / (env.metadata.get("render_fps") or 30)
        self._stride = math.ceil(max(steps / _MOST_FRAMES, _SHORTEST_FRAME / self._step_time))

    def look(self, step: int) -> None:
        if step % self._stride:
            return
        try:
            frame: Any = self._env.render()
        except Exception as error:  # each graphics library has errors of its own
            raise InputError(
                f"the environment could not render: {str(error).rstrip('.')}. Without a screen, MuJoCo needs EGL or "
                "OSMesa, and MUJOCO_GL=egl or osmesa. The figures need neither: leave out --video."
            ) from None
        if np.ndim(frame) not in (2, 3):
            raise InputError("the environment's render() gives no picture under render_mode='rgb_array'.")
        self._frames.append(
            Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
        )

    def save(self, file: Path) -> None:
        _save(self._frames, self._stride * self._step_time, file)
