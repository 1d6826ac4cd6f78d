"""Ranges of values, and where to put their ticks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bayesflow.arrays import Array
from bayesflow.report.drawing.canvas import GREY, MUTED, RULE, Canvas, Pen, Shape
from bayesflow.report.drawing.lettering import text_width, wrapped
from bayesflow.report.rounding import number, power_of_ten

TICK_SIZE = 11

Tick = tuple[float, str]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    label: str = ""
    whole: bool = False  # ticks only at whole numbers
    write: Callable[[float], str] | None = None  # a tick's text
    marks: tuple[Tick, ...] | None = None  # ticks that were chosen already

    @classmethod
    def around(cls, *values: ArrayLike, label: str = "", margin: float = 0.04, whole: bool = False) -> "Axis":
        """One that holds all of the finite values."""
        every = np.concatenate([np.ravel(np.asarray(part, dtype=float)) for part in values])
        finite = every[np.isfinite(every)].clip(-1e300, 1e300)
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        room = margin * (high - low) if high - low > 1e-12 * abs(high) + 1e-290 else abs(high) / 10 or 1.0
        return cls(low - room, high + room, label, whole)

    @classmethod
    def of_probability(cls, label: str = "", high: float = 1.0) -> "Axis":
        return cls(0, high, label, write=lambda value: f"{number(100 * value)}%")

    def place(self, values: ArrayLike, start: float, end: float) -> Array:
        """Pixels from `start` to `end`. What lies beyond the range is put at its edge."""
        inside = np.asarray(values, dtype=float).clip(self.low, self.high)
        return start + (inside - self.low) / (self.high - self.low) * (end - start)

    def ticks(self, count: int) -> list[Tick]:
        """At most about `count` round values."""
        if self.marks is not None:
            return [mark for mark in self.marks if self.low <= mark[0] <= self.high]
        least = max((self.high - self.low) / count, 1 if self.whole else 0)
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= least * 0.999)
        steps = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        if len(steps) < 2 and count < 8:
            return self.ticks(count + 1)
        commas = max(-self.low, self.high) >= 1e4  # a year has none
        return [(i * step, self.write(i * step) if self.write else _plain(i * step, commas)) for i in steps]

    def ticks_along(self, length: float) -> list[Tick]:
        """As many as fit side by side in this many pixels."""
        ticks: list[Tick] = []
        for count in range(max(2, round(length / 42)), 1, -1):
            ticks = self.ticks(count)
            if self._apart(ticks, length):
                return ticks
        stride = 2
        while not self._apart(ticks[::stride], length):
            stride += 1
        return ticks[::stride]

    def _apart(self, ticks: list[Tick], length: float) -> bool:
        gaps = np.diff(self.place([value for value, _ in ticks], 0, length))
        widths = np.array([text_width(text, TICK_SIZE) for _, text in ticks])
        return bool(np.all(gaps >= (widths[1:] + widths[:-1]) / 2 + 8))


def ones_and_threes() -> tuple[Tick, ...]:
    """The ticks of a short axis of base 10 logarithms."""
    return tuple((math.log10(tick), number(tick)) for power in range(-3, 4) for tick in (10**power, 3 * 10**power))


def write_power(exponent: float) -> str:
    """The tick of an axis of base 10 logarithms."""
    return number(10.0**exponent) if -3 <= exponent <= 4 else power_of_ten(round(exponent))


def _plain(value: float, commas: bool) -> str:
    return number(value, 12) if commas else number(value, 12).replace(",", "")


# The two layouts that every figure uses: panels with two axes, and labelled rows along one.

Item = TypeVar("Item")
Key = tuple[str, Pen, Shape | Literal["line", "box"]]

_GUTTER = 20


@dataclass(frozen=True)
class Cell:
    """A column of the canvas, from `top` downwards."""

    canvas: Canvas
    left: float
    right: float
    top: float

    @classmethod
    def below(cls, canvas: Canvas) -> "Cell":
        return cls(canvas, 0, canvas.width, canvas.bottom)

    @property
    def width(self) -> float:
        return self.right - self.left

    def titled(self, title: str, colour: str | None = None) -> "Cell":
        """Write a title, after a swatch if there is a colour, and give the space beneath it."""
        indent = 2 if colour is None else 17
        if colour is not None:
            self.canvas.box(self.left + 2, self.top + 4, self.left + 12, self.top + 14, colour)
        self.canvas.text(self.left + indent, self.top + 9, title, bold=True, room=self.width - indent)
        return Cell(self.canvas, self.left, self.right, self.top + 20)

    def with_legend(self, keys: Sequence[Key], lined: bool = False, hollow: bool = False) -> "Cell":
        """Write labels beside their marks, on as many lines as they need, and give the space beneath them.

        With `lined`, a shape lies on a line of its pen.
        """
        start = x = self.left + 2
        y = self.top + 8
        for label, pen, mark in keys:
            indent = 30 if mark == "line" or lined else 17
            width = min(text_width(label) + 1, self.right - start - indent)
            if x > start and x + indent + width > self.right:
                x, y = start, y + 18
            if mark == "line" or lined:
                self.canvas.line([x, x + 24], y, pen, 1.3 if lined else 2)
            if mark == "box":
                self.canvas.box(x, y - 6, x + 12, y + 6, pen.colour)
            elif mark != "line":
                self.canvas.dots(x + (12 if lined else 6), y, pen.colour, 3.5, shape=mark, hollow=hollow)
            self.canvas.text(x + indent, y, label, room=width)
            x += indent + width + 12
        self.canvas.bottom = max(self.canvas.bottom, y + 14)
        return Cell(self.canvas, self.left, self.right, y + 14)


def grid(canvas: Canvas, items: Sequence[Item], least_width: float) -> Iterator[tuple[Item, Cell]]:
    """A cell for each item, in as many columns as fit. Draw each before asking for the next."""
    columns = max(1, min(len(items), int((canvas.width + _GUTTER) // (least_width + _GUTTER))))
    width = min((canvas.width + _GUTTER) / columns - _GUTTER, 2.2 * least_width)
    for start in range(0, len(items), columns):
        top = canvas.bottom + (10 if start else 0)
        for column, item in enumerate(items[start : start + columns]):
            left = column * (width + _GUTTER)
            yield item, Cell(canvas, left, left + width, top)


class Strip:
    """A box on the canvas with values along its width."""

    def __init__(self, cell: Cell, left: float, right: float, height: float, across: Axis) -> None:
        self.canvas, self.across = cell.canvas, across
        self.left, self.right, self.top, self.bottom = left, right, cell.top + 6, cell.top + 6 + height
        self._draw_axis(cell)

    def x(self, values: ArrayLike) -> Array:
        return self.across.place(values, self.left, self.right)

    def _draw_axis(self, cell: Cell) -> None:
        ticks = self.across.ticks_along(self.right - self.left)
        self.tick_places = self.x([value for value, _ in ticks])
        self.canvas.segments(self.left, self.bottom, self.right, self.bottom, Pen(GREY))
        self.canvas.segments(self.tick_places, self.bottom, self.tick_places, self.bottom + 4, Pen(GREY))
        for place, (_, text) in zip(self.tick_places, ticks, strict=True):
            half = text_width(text, TICK_SIZE) / 2
            inside = min(max(place, cell.left + half), cell.right - half)
            self.canvas.text(inside, self.bottom + 13, text, anchor="middle", size=TICK_SIZE, colour=MUTED)
        if self.across.label:
            middle = (self.left + self.right) / 2
            room = 2 * min(middle - cell.left, cell.right - middle)
            self.canvas.text(middle, self.bottom + 30, self.across.label, anchor="middle", colour=MUTED, room=room)
        self.canvas.bottom = max(self.canvas.bottom, self.bottom + (40 if self.across.label else 22))


class Panel(Strip):
    def __init__(self, cell: Cell, across: Axis, up: Axis, height: float | None = None) -> None:
        height = height or (180 if cell.width < 500 else 240)
        ticks = up.ticks(7 if height > 120 else 5)
        widest = max((text_width(text, TICK_SIZE) + 6 for _, text in ticks), default=2)
        super().__init__(cell, cell.left + widest + (20 if up.label else 0), cell.right - 6, height, across)
        self.up = up
        places = self.y([value for value, _ in ticks])
        self.canvas.segments(self.left, places, self.right, places, Pen(RULE), 0.7)
        for place, (_, text) in zip(places, ticks, strict=True):
            self.canvas.text(self.left - 5, place, text, anchor="end", size=TICK_SIZE, colour=MUTED)
        if up.label:
            middle = (self.top + self.bottom) / 2
            self.canvas.text(cell.left + 8, middle, up.label, anchor="middle", colour=MUTED, room=height, upright=True)

    def y(self, values: ArrayLike) -> Array:
        return self.up.place(values, self.bottom, self.top)


class Rows(Strip):
    """One row for each label. Labels stand to the left of their rows, or above them if they are too long for that."""

    def __init__(
        self, cell: Cell, labels: Sequence[str], across: Axis, pitch: float = 26, margin: float = 6, ruled: bool = True
    ) -> None:
        """`margin` is the room kept on the right, for values written at the ends of the rows."""
        wanted = max(map(text_width, labels)) + 1
        room = min(wanted, 0.38 * cell.width)
        above = wanted > (1.7 if pitch >= 26 else 1) * room and cell.width < 500
        headroom = 15 if above else 0
        left = cell.left + (4 if above else room + 10)
        super().__init__(cell, left, cell.right - margin, len(labels) * (pitch + headroom), across)
        self.y = self.top + (np.arange(len(labels)) + 1) * (pitch + headroom) - pitch / 2
        if ruled and not above:
            self.canvas.segments(self.tick_places, self.top, self.tick_places, self.bottom, Pen(RULE), 0.7)
        for label, y in zip(labels, self.y, strict=True):
            if above:
                self.canvas.text(left, y - pitch / 2 - 5, label, room=cell.width - 8)
                continue
            lines = wrapped(label, room) if pitch >= 26 else [label]
            for i, line in enumerate(lines):
                self.canvas.text(
                    left - 8, y + 13 * (i - (len(lines) - 1) / 2), line, anchor="end", room=room, source=label
                )
