"""Regenerates the tables in `docs/` and the README's chart from a suite's results."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.engines import ENGINES
from benchmarks.results import Results

_DOCS = Path(__file__).parents[1] / "docs"
SAVED_DIRECTORY = Path(__file__).with_name("saved")
_CHART_LABELS = {
    "word_count": "Count 34 M words, Python mapper",
    "sessions": "Sessions from 6 M log lines, Python reducer",
    "tpch_1": "TPC-H query 1, Python lambdas",
    "tpch_3": "TPC-H query 3, Python lambdas",
    "pagerank": "PageRank, 10 M edges",
    "hot_key_mean": "Mean of 40 M rows, one hot key",
    "many_keys": "Sum 40 M rows by 2 M keys",
    "sort": "Sort 1 GB of Parquet",
    "join": "Join 20 M rows with 5 M",
    "csv_aggregation": "Aggregate CSV files",
}


def publish_results(results: Results) -> None:
    """Put each section between `<!-- name -->` and `<!-- /name -->` in the page that has these markers."""
    for name, text in results.sections.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        (page,) = (path for path in _DOCS.glob("*.md") if start in path.read_text())
        before, _, after = re.split(f"{start}|{end}", page.read_text())
        page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}")
    if results.times.keys() >= _CHART_LABELS.keys():
        draw_chart(results).savefig(_DOCS / "images" / "speed.png", dpi=120)


def draw_chart(results: Results) -> Figure:
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.subplots()
    names = sorted(_CHART_LABELS, key=results.compute_ratio)
    bars = axes.barh(list(map(_CHART_LABELS.get, names)), list(map(results.compute_ratio, names)), 0.65)
    captions = []
    for name in names:
        peer, peer_seconds = results.find_fastest_peer(name)
        captions.append(
            f"{results.compute_ratio(name):.1f}x: {results.get_median(name, 'raymr'):.2f} s, "
            f"{ENGINES[peer].title} {peer_seconds:.2f} s"
        )
    axes.bar_label(bars, captions, padding=4, fontsize=9, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
    axes.margins(x=0.75)
    axes.set_xlabel("Speed of raymr relative to the fastest distributed peer")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
