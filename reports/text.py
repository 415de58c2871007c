"""What a run prints when it ends."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from colorfast.reports.record import REPORT, Run
from colorfast.reports.wording import no_effect


def data_line(data: Mapping[str, Any]) -> str:
    return f"Data: {data['name']} ({data['origin']}), fingerprint {data['fingerprint']}"


def run_table(run: Run) -> str:
    result, cost = run.result, run.result["cost"]
    strategy = result["strategy"]
    if result["ineffective"]:
        strategy += f" ({', '.join(map(no_effect, result['ineffective']))})"
    lines = [f"{strategy} on {result['scenario']}, {result['model']}, seed {result['seed']}", ""]
    lines += [*aligned(_accuracy_rows(run)), ""]
    for start, metrics in run.description.closing_lines.items():
        scores = [f"{title} {percent_text(run.metrics.get(name))}" for title, name in metrics.items()]
        lines.append(f"{start}: {', '.join(scores)}")
    if result["first_phase"] and result["sizes"]["experiences"]:
        lines.append(f"First phase, shared by all strategies: {_work(result['first_phase']['cost'], 'train')}.")
    elif result["first_phase"]:
        lines.append("There is no second phase, so the strategy plays no part.")

    lines.append(f"Privileges: {', '.join(result['privileges']) or 'none'}")
    if result["unranked"]:
        lines.append(f"Not ranked in reports: {result['unranked']}")
    lines += [f"Note: {note}" for note in result["notes"]]
    flops = f", {cost['train_flops'] / 1e12:,.3g} TFLOP" if cost.get("train_flops") else ""
    lines += [
        f"Training: {_work(cost, 'train')}{flops}. Evaluation: {_work(cost, 'eval')}.",
        f"Kept by the strategy: {cost['memory_bytes'] / 1e6:,.1f} MB. "
        f"Peak RAM: {cost['peak_ram_bytes'] / 1e6:,.0f} MB.",
        f"Run folder: {run.folder}",
    ]
    if (run.folder / REPORT).exists():
        lines.append(f"Report: {run.folder / REPORT}")
    return "\n".join([*lines, data_line(result["data"])])


def percent_text(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def aligned(rows: Sequence[Sequence[str]], flush_left: Container[int] = (0,)) -> list[str]:
    """The columns in `flush_left` are text. The others are numbers, and flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if index in flush_left else str.rjust for index in range(len(widths))]
    lines = ("   ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows)
    return [line.rstrip() for line in lines]


def _accuracy_rows(run: Run) -> list[list[str]]:
    result, columns = run.result, run.description.columns
    rows = [["accuracy, %", *(column.title for column in columns)]]
    for title in dict.fromkeys(title for column in columns for title in column.metrics):
        names = [column.metrics.get(title, "") for column in columns]
        if any(name in run.metrics for name in names):
            rows.append([title, *(percent_text(run.metrics.get(name)) for name in names)])
    for baseline, scores in result["baselines"].items():
        rows.append([f"blind: {baseline}", *(percent_text(scores.get(column.test_set)) for column in columns)])
    sizes = [f"{result['sizes'][column.test_set]:,}" for column in columns]
    return [*rows, [f"{result['evaluated_on']} examples", *sizes]]


def _work(cost: Mapping[str, float], kind: str) -> str:
    return f"{cost[f'{kind}_examples']:,} examples in {cost[f'{kind}_seconds']:,.1f} s"
