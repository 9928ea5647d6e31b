"""Moving pictures: an animated plot of one start, and what an environment renders."""

import math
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
from koopmanrl.data.simulator import Controller
from koopmanrl.figures.scene import Scene
from koopmanrl.figures.style import COLOURS, GREY, drawing, legend_below

_FRAMES = 60  # of an animated plot
_FRAME_TIME = 70  # milliseconds
_MOST_FRAMES = 400  # of a video
_SHORTEST_FRAME = 20  # milliseconds. Viewers slow a GIF of shorter frames down.
_TRAIL: dict[str, Any] = {"marker": "o", "markevery": [-1], "animated": True}


def _save(frames: list[Image.Image], milliseconds: float, file: Path) -> None:
    with atomic(file) as scratch:
        frames[0].save(scratch, "GIF", save_all=True, append_images=frames[1:], duration=round(milliseconds), loop=0)


def animate(scene: Scene, file: Path) -> None:
    """The first start, with and without control: its path on the plane or, for many states, their profile."""
    with drawing([], 3.0, title=scene.title) as figure:
        canvas = FigureCanvasAgg(figure)
        left, right = figure.subplots(1, 2)
        as_profile = scene.many and not scene.given_plane
        trails: list[Line2D] = []  # which grow step by step
        profiles: dict[Line2D, Array] = {}  # which show one row of states at a time
        for (label, paths), colour in zip(scene.groups.items(), (GREY, COLOURS[0]), strict=True):
            if as_profile:
                rows = scene.comparable(paths[0].x)
                (line,) = left.plot(rows[0], "-" if scene.is_field else "o", color=colour, label=label, animated=True)
                left.update_datalim([(0, rows.min()), (0, rows.max())])
                profiles[line] = rows
            else:
                trails += left.plot(*scene.on_plane(paths[0].x), color=colour, label=label, **_TRAIL)
        if as_profile:
            left.set(xlabel="state", ylabel=scene.scale_label)
        else:
            scene.label_plane(left)
        u = scene.controlled[0].u
        trails += right.plot(scene.times(u), u, drawstyle="steps-post", **_TRAIL)
        right.set(xlabel=scene.time_label, ylabel="action")
        legend_below(figure)

        # Only the moving lines are drawn for each frame, onto a copy of all the rest.
        canvas.draw()
        background = canvas.copy_from_bbox(figure.bbox)
        points = {line: np.array(line.get_xydata()) for line in trails}
        steps = max(len(u), len(scene.uncontrolled[0].x))
        frames = []
        for stop in np.unique(np.linspace(1, steps, _FRAMES).astype(int)):
            canvas.restore_region(background)
            for line, rows in profiles.items():
                line.set_ydata(rows[:stop][-1])
                figure.draw_artist(line)
            for line, rows in points.items():
                line.set_data(rows[:stop].T)
                figure.draw_artist(line)
            frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    palette = frames[-1].quantize(64)
    _save([frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames], _FRAME_TIME, file)


class Camera:
    """Takes what an environment renders during an episode of at most `steps`, to be shown at its own speed."""

    def __init__(self, env: gymnasium.Env, steps: int) -> None:
        self._env = env
        self._frames: list[Image.Image] = []
        self._step_time = 1000 / (env.metadata.get("render_fps") or 30)
        self._steps_per_frame = math.ceil(max(steps / _MOST_FRAMES, _SHORTEST_FRAME / self._step_time))

    def filming(self, controller: Controller) -> Controller:
        def act(x: Array, step: int) -> Array:
            if step % self._steps_per_frame == 0:
                self._take_frame()
            return controller(x, step)

        return act

    def _take_frame(self) -> None:
        try:
            frame: Any = self._env.render()
        except Exception as error:  # each graphics library has errors of its own
            raise InputError(
                f"the environment could not render: {str(error).rstrip('.')}. Without a screen, MuJoCo needs EGL or "
                "OSMesa, and MUJOCO_GL=egl or osmesa. The figures need neither: leave out --video."
            ) from None
        if np.ndim(frame) not in (2, 3):
            raise InputError("the environment's render() gives no picture under render_mode='rgb_array'.")
        image = Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")
        self._frames.append(image.quantize(method=Image.Quantize.FASTOCTREE))

    def save(self, file: Path) -> None:
        _save(self._frames, self._steps_per_frame * self._step_time, file)
