"""The graph of the edges found, and the matrix of all pairs."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch

from bayestpp.data import Events
from bayestpp.data.labels import listing, locate
from bayestpp.results.edge_table import SUMMARISED
from bayestpp.results.plots.canvas import BLUE, INK, Target, one_panel
from bayestpp.results.plots.words import PLAIN, chance, per_unit, short_names, with_unit, wrapped

_MOST_LABELLED, _MOST_LEVEL, _MOST_WRITTEN, _MOST_NAMED = 30, 14, 10, 60
_BEND = 0.2
_ALONG = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)  # Where on an arrow its label may go.


def _ring_order(edges: pd.DataFrame, types: tuple) -> list:
    """The types in an order that puts strongly linked ones near each other."""
    chains = {label: [label] for label in types}
    for row in edges.sort_values("branching", ascending=False).itertuples():
        first, second = chains[row.source], chains[row.target]
        if first is not second:
            first.extend(second)
            chains.update(dict.fromkeys(second, first))
    distinct = {id(chain): chain for chain in chains.values()}.values()
    return [label for chain in distinct for label in chain]


def plot_graph(edges: pd.DataFrame, events: Events, target: Target) -> Axes:
    """Types on a ring, joined by arrows."""
    order = _ring_order(edges, events.types)
    if len(order) > _MOST_NAMED and len(edges):
        linked = {*edges["source"], *edges["target"]}
        order = [label for label in order if label in linked]
    crowded = len(order) > _MOST_LEVEL
    ax = one_panel(target, *((10.0, 10.0) if crowded else (3.0 + 0.2 * len(order), 7.0)))
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(order)) + 0.5) / len(order)
    place = dict(zip(order, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    _draw_nodes(ax, place, set(edges.loc[edges["source"] == edges["target"], "source"]), crowded)
    time = next((name for name in ("lag", "delay") if name in edges and edges[name].any()), None)
    taken, strongest = list(place.values()), max(edges["branching"].max(), 1e-12)
    for rank, row in enumerate(edges.to_dict("records")):
        weight = row["branching"] / strongest
        spots = _draw_arrow(ax, place[row["source"]], place[row["target"]], weight, row)
        if rank < _MOST_LABELLED:
            room = np.linalg.norm(spots[:, None] - np.array(taken), axis=2).min(axis=1)
            taken.append(spot := spots[np.minimum(room, 0.2).argmax()])
            lines = [f"{row[time]:.3g} {events.unit or ''}".strip()] if time else []
            ax.text(
                spot[0],
                spot[1],
                "\n".join([*lines, chance(row["probability"])]),
                ha="center",
                va="center",
                fontsize=7 if crowded else 8,
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85},
                zorder=4,
            )
    key = f"Width: branching. Labels: {f'{time} and ' if time else ''}probability"
    key += f", for the first {_MOST_LABELLED} edges" * (len(edges) > _MOST_LABELLED)
    ax.set_title(key if len(edges) else "No edge was found", fontsize=9)
    across, up = (1.62, 1.62) if crowded else (1.9, 1.35)
    ax.set(xlim=(-across, across), ylim=(-up, up), aspect="equal")
    ax.set_axis_off()
    return ax


def _draw_nodes(ax: Axes, place: dict, looped: set, crowded: bool) -> None:
    names, size = short_names(place, 40), float(np.clip(200 / len(place), 5, 9))
    for label, (x, y) in place.items():
        reach = 1.27 if label in looped else 1.07
        ax.plot(x, y, "o", color=INK, markersize=size, zorder=3)
        ax.text(
            reach * x,
            reach * y,
            wrapped(names[label], 22 if len(place) <= 40 else 44),
            ha="center" if abs(x) < 0.1 and not crowded else "left" if x >= 0 else "right",
            va="center" if crowded or abs(y) < 0.9 else "bottom" if y > 0 else "top",
            fontsize=size,
            rotation=np.degrees(np.arctan2(y, x)) + 180 * (x < 0) if crowded else 0,
            rotation_mode="anchor",
            **PLAIN,
        )


def _draw_arrow(
    ax: Axes, start: np.ndarray, end: np.ndarray, weight: float, row: dict
) -> np.ndarray:
    """Returns the places that would suit its label."""
    style = {
        "color": BLUE,
        "linewidth": 0.6 + 2.6 * weight,
        "alpha": 0.2 + 0.7 * row["probability"],
    }
    if row["source"] == row["target"]:
        ax.add_patch(Circle(tuple(1.11 * start), 0.11, fill=False, **style))
        return 1.13 * start[None]
    across = np.array([end[1] - start[1], start[0] - end[0]])
    # Arrows between neighbours bow inwards, which leaves room for a label, and the two directions
    # of a pair bow by different amounts.
    length, inwards = np.linalg.norm(across), across @ (start + end) < 0
    bend = _BEND if length > 0.9 else (0.42 if inwards else -0.75) / length**0.75
    ax.add_patch(
        FancyArrowPatch(
            tuple(start),
            tuple(end),
            connectionstyle=f"arc3,rad={bend}",
            arrowstyle="-|>",
            mutation_scale=12,
            shrinkA=6,
            shrinkB=6,
            **style,
        )
    )
    along, control = np.array(_ALONG)[:, None], (start + end) / 2 + bend * across
    return (1 - along) ** 2 * start + 2 * along * (1 - along) * control + along**2 * end


def plot_matrix(
    edges: pd.DataFrame, events: Events, value: str, probability: float, target: Target
) -> Axes:
    """One column of the edge table, with sources down and targets across."""
    valid = [name for name in ("probability", *SUMMARISED) if name in edges]
    if value not in valid:
        raise ValueError(f"value must be one of {listing(valid)}; got {value!r}.")
    count, names = len(events.types), list(short_names(events.types).values())
    side = min(2.6 + 0.045 * max(map(len, names)) + 0.19 * count, 14.0)
    ax = one_panel(target, side, side + 0.9)
    cell = tuple(locate(edges[end], events.types) for end in ("source", "target"))
    values, ruled_out = np.full((count, count), np.nan), np.ones((count, count))
    values[cell] = edges[value].where((edges["probability"] > probability) | (value == valid[0]))
    ruled_out[cell] = np.nan
    top = 1.0 if value == "probability" else np.nanmax(values, initial=0) or 1.0
    ax.imshow(ruled_out, cmap="Greys", vmin=0, vmax=4, interpolation="nearest")
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=top, interpolation="nearest")
    for source, sink in np.argwhere(np.isfinite(values)) if count <= _MOST_WRITTEN else ():
        number = values[source, sink]
        text = format(number, ".2f" if top < 10 else ".3g")
        colour = "white" if number > 0.6 * top else INK
        ax.text(sink, source, text, ha="center", va="center", fontsize=7.5, color=colour)
    size = float(np.clip(450 / count, 2, 8))
    ax.set_yticks(range(count), names, fontsize=size, **PLAIN)
    slant: dict = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(count), names, fontsize=size, **slant, **PLAIN)
    for line in (ax.hlines, ax.vlines):
        line(np.arange(count + 1) - 0.5, -0.5, count - 0.5, color="#d5dae0", linewidth=0.5)
    ax.set_xlabel("Target" + " (grey: ruled out)" * bool(np.isfinite(ruled_out).any()), fontsize=9)
    ax.set_ylabel("Source", fontsize=9)
    meaning = {
        "probability": "Probability of the edge",
        "branching": "Branching (effects per cause)",
        "decay": per_unit("Decay", events.unit),
    }
    bar = ax.figure.colorbar(image, ax=ax, shrink=0.7)
    bar.set_label(meaning.get(value, with_unit(value.capitalize(), events.unit)), fontsize=9)
    bar.ax.tick_params(labelsize=8)
    return ax
