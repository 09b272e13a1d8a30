"""Draws the training steps' times and memory as an SVG picture."""

from collections.abc import Callable
from html import escape

from common import MIB

from comparison.parts import COMPILED, LIMITS, MALLOC, ONEDNN, OURS, SHIPPED, TORCH_LIMITS, TUNED
from comparison.race import Race, Record
from comparison.report import finishers, floor_seconds, peak, seconds

COLOURS = {
    OURS: "#0b6bcb",
    COMPILED: "#80500f",
    ONEDNN: "#b8741a",
    TUNED: "#e8a33d",
    MALLOC: "#8f98a3",
    SHIPPED: "#5b636e",
}
WIDTH = 900
NAMES_END = 290
BAR_STARTS = (300, 620)
LONGEST_BAR = 210
TOP = 56
ROW = 20
GAP = 14


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def bar(x: float, y: float, share: float, colour: str, label: str) -> str:
    length = LONGEST_BAR * share
    shape = f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{ROW - 4}" fill="{colour}"/>'
    return shape + text(x + length + 6, y + 12, label)


def draw_shape(shape: str, race: Race, top: int, largest: tuple[float, float]) -> tuple[list[str], int]:
    """Returns the elements, and where they end."""
    names = [name for name in COLOURS if name in race]
    elements = [text(16, top + 12, f"Shape {shape}", ' font-weight="bold"')]
    for y, name in zip(range(top, top + ROW * len(names), ROW), names, strict=True):
        ratio, memory = seconds(race[name]) / floor_seconds(race), peak(race[name])
        elements.append(text(NAMES_END, y + 12, name, ' text-anchor="end"'))
        elements.append(bar(BAR_STARTS[0], y, ratio / largest[0], COLOURS[name], f"{ratio:.2f}"))
        elements.append(bar(BAR_STARTS[1], y, memory / largest[1], COLOURS[name], f"{memory / MIB:,.0f}"))
    end = top + ROW * len(names)
    x = BAR_STARTS[0] + LONGEST_BAR / largest[0]
    elements.append(f'<path d="M{x:.1f} {top - 3}V{end - 1}" stroke="#111" stroke-dasharray="3 2"/>')
    return elements, end + GAP


def draw(results: dict[str, Race]) -> str | None:
    steps = {name.split()[1]: finishers(race) for name, race in results.items() if name.startswith("step ")}
    steps = {shape: race for shape, race in steps.items() if {OURS, LIMITS, TORCH_LIMITS} <= race.keys()}
    if not steps:
        return None

    def largest(measure: Callable[[Race, Record], float]) -> float:
        return max(measure(race, race[name]) for race in steps.values() for name in COLOURS if name in race)

    scales = largest(lambda race, one: seconds(one) / floor_seconds(race)), largest(lambda _, one: peak(one))
    elements = [
        text(BAR_STARTS[0], 24, "Time of a training step", ' font-weight="bold"'),
        text(BAR_STARTS[0], 41, "in multiples of the floor (dashed)"),
        text(BAR_STARTS[1], 24, "Peak memory", ' font-weight="bold"'),
        text(BAR_STARTS[1], 41, "MiB"),
    ]
    height = TOP
    for shape, race in steps.items():
        drawn, height = draw_shape(shape, race, height, scales)
        elements += drawn
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1c2127">'
    )
    title = "<title>Time and memory of a training step; shorter bars are better</title>"
    return "\n".join([head, title, '<rect width="100%" height="100%" fill="#fff"/>', *elements, "</svg>\n"])
