"""`testing.perf_report`, which most scripts that time a Triton kernel end with."""

from __future__ import annotations

import csv
import dataclasses
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass
class Benchmark:
    """One table: a row for each of `x_vals`, and a column for each of `line_vals`."""

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[Any, Any]] | None = None


class Mark:
    """A function that returns a figure, or a tuple that starts with one, and the tables to fill with it."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn, self.benchmarks = fn, benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        save_precision: int = 6,
        diff_col: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Fills each table, passing on `kwargs`. Plots need Matplotlib and are left out without it."""
        tables = []
        for bench in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            header, rows = [*bench.x_names, *bench.line_names], [self._row(bench, x, kwargs) for x in bench.x_vals]
            stem = os.path.join(save_path, bench.plot_name) if save_path else None
            if stem is not None:
                os.makedirs(save_path, exist_ok=True)
            if (show_plots or stem) and bench.plot_name and importlib.util.find_spec("matplotlib"):
                _plot(bench, rows, show_plots, stem)
            if diff_col and len(bench.line_names) == 2:
                header, rows = [*header, "Diff"], [[*row, row[-1] - row[-2]] for row in rows]
            cells = [header, *([_shown(value, save_precision) for value in row] for row in rows)]
            if print_data:
                widths = [max(map(len, column)) for column in zip(*cells)]
                print(f"{bench.plot_name}:", *("  ".join(map(str.rjust, line, widths)) for line in cells), sep="\n")
            if stem is not None:
                with open(f"{stem}.csv", "w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(cells)
            tables.append((header, rows))
        if not return_df:
            return None
        frames = [importlib.import_module("pandas").DataFrame(rows, columns=header) for header, rows in tables]
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames

    def _row(self, bench: Benchmark, x: Any, kwargs: dict[str, Any]) -> list[Any]:
        values = list(x) if isinstance(x, list | tuple) else [x] * len(bench.x_names)
        named = dict(zip(bench.x_names, values, strict=True))
        results = [self.fn(**named, **{bench.line_arg: line}, **bench.args, **kwargs) for line in bench.line_vals]
        return values + [result[0] if isinstance(result, list | tuple) else result for result in results]


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorates a function that measures one cell. `.run()` then makes the tables."""
    return lambda fn: Mark(fn, benchmarks)


def _shown(value: Any, digits: int) -> str:
    return f"{value:.{digits}f}" if isinstance(value, float) else str(value)


def _plot(bench: Benchmark, rows: list[list[Any]], show: bool, stem: str | None) -> None:
    pyplot = importlib.import_module("matplotlib.pyplot")
    figure, axes = pyplot.subplots()
    columns = list(zip(*rows))
    for index, (name, figures) in enumerate(zip(bench.line_names, columns[len(bench.x_names) :])):
        color, dashes = bench.styles[index] if bench.styles else (None, None)
        axes.plot(columns[0], figures, label=name, color=color, linestyle=dashes)
    axes.set(xlabel=bench.xlabel or bench.x_names[0], ylabel=bench.ylabel)
    axes.set(xscale="log" if bench.x_log else "linear", yscale="log" if bench.y_log else "linear")
    axes.legend()
    if stem is not None:
        figure.savefig(f"{stem}.png")
    if show:
        pyplot.show()
    pyplot.close(figure)
