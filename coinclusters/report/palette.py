"""Assign each cluster a colour and a marker that stay the same in all of its runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

#: Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness. Their
#: yellow is darkened, to be visible on white.
HUES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#3a3a3a", "#b8ab00")
#: The marker symbols that Plotly also draws in 3D, each with a similar character.
_MARKERS = (
    ("circle", "●"),
    ("square", "■"),
    ("diamond", "◆"),
    ("cross", "✚"),
    ("x", "\N{HEAVY MULTIPLICATION X}\N{VARIATION SELECTOR-15}"),
    ("circle-open", "○"),
    ("square-open", "□"),
    ("diamond-open", "◇"),
)
#: For each cycle through the hues, the fraction of white (+) or black (-) that is mixed in.
_TINTS = (0.0, -0.35, 0.35, -0.55, -0.15, 0.15, -0.45, 0.25)


@dataclass(frozen=True)
class ClusterStyle:
    """How a cluster is drawn.

    Attributes:
        colour: Its colour, as `#rrggbb`.
        text_colour: A colour that is readable on `colour`.
        symbol: The name of its Plotly marker.
        glyph: A character that resembles the marker.
    """

    colour: str
    text_colour: str
    symbol: str
    glyph: str


#: Styles by cluster id.
type ClusterStyles = Mapping[int, ClusterStyle]


def assign_styles(lifespans: Mapping[int, tuple[int, int]]) -> ClusterStyles:
    """Return a style for each cluster id.

    Cluster n takes the nth hue. If a cluster with a lower id has that style in the same or an
    adjacent run, it takes the next free one. Higher ids have no effect, so a new run never changes
    the style of an existing cluster.

    Args:
        lifespans: By cluster id, the numbers of its first and last run in the series.
    """
    slots: dict[int, int] = {}
    for cluster_id, (first, last) in sorted(lifespans.items()):
        used_slots = {
            slot
            for older_id, slot in slots.items()
            if lifespans[older_id][0] <= last + 1 and lifespans[older_id][1] >= first - 1
        }
        candidates = (n - n % len(HUES) + (cluster_id - 1 + n) % len(HUES) for n in count())
        slots[cluster_id] = next(slot for slot in candidates if slot not in used_slots)
    return {cluster_id: _make_style(slot) for cluster_id, slot in slots.items()}


def _make_style(slot: int) -> ClusterStyle:
    """Return style number `slot`. Each cycle through the hues has a new tint and marker order."""
    cycle, hue_index = divmod(slot, len(HUES))
    symbol, glyph = _MARKERS[(hue_index + cycle) % len(_MARKERS)]
    tint = _TINTS[cycle % len(_TINTS)] + 0.06 * (cycle // len(_TINTS) % 8)
    target = 255 if tint > 0 else 0
    red, green, blue = (
        round(channel + abs(tint) * (target - channel))
        for channel in bytes.fromhex(HUES[hue_index][1:])
    )
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    text_colour = "#111" if luma > 125 else "#fff"
    return ClusterStyle(f"#{red:02x}{green:02x}{blue:02x}", text_colour, symbol, glyph)
