"""The bar chart of `peers.py`, as SVG with no plotting library."""

from html import escape
from itertools import groupby

WIDTH, LABELS, BARS, LINE = 760, 250, 390, 20


def draw(bars: list[tuple[str, str, float]]) -> str:
    """Draw each (problem, contestant, seconds), with one scale for each problem."""
    parts, top = ['<text x="12" y="24" font-size="16" font-weight="bold">Time to fit (shorter is better)</text>'], 34
    for problem, group in groupby(bars, key=lambda bar: bar[0]):
        times = {contestant: seconds for _, contestant, seconds in group}
        top += LINE + 6
        parts.append(f'<text x="12" y="{top - 6}" font-weight="bold">{escape(problem)}</text>')
        for contestant, seconds in sorted(times.items(), key=lambda item: item[1]):
            length, ours = BARS * seconds / max(times.values()), contestant == "downslope"
            colour = "#0072b2" if ours else "#aaa"
            ratio = "" if ours else f" ({seconds / times['downslope']:.1f}x)"
            parts += [
                f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{escape(contestant)}</text>',
                f'<rect x="{LABELS}" y="{top}" width="{length:.1f}" height="16" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.1f}" y="{top + 13}">{seconds:.3g} s{ratio}</text>',
            ]
            top += LINE
    size = f'width="{WIDTH}" height="{top + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
