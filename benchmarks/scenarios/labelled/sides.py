"""Training, validation and test sides that share no image."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from colorfast.benchmarks.data.labelled import SIDES, TEST, TRAIN, VALIDATION
from colorfast.errors import UserError

_LEAKS_SHOWN = 5


def given_sides(rows: pd.DataFrame) -> pd.Series | None:
    """The data's sides, if it has a split. Where it has no test side, validation is the test side, as in GQA."""
    present = set(rows["side"].unique()) - {""}
    if len(present) < 2:
        return None
    if TRAIN not in present:
        raise UserError("The split has no train side. Add one, or set split_column=none to have a split drawn.")
    return rows["side"] if TEST in present else rows["side"].replace(VALIDATION, TEST)


def leaking_rows(rows: pd.DataFrame) -> np.ndarray:
    """Marks the rows whose unit is also on a later side. Without them nothing leaks, and the test side is whole."""
    rank = rows["side"].map(SIDES.index)
    return (rank < rank.groupby(rows["unit"]).transform("max")).to_numpy()


def describe_leaks(rows: pd.DataFrame, keep_together: str | None = None) -> str:
    leaking = rows[rows.groupby("unit")["side"].transform("nunique") > 1]
    lines = []
    for unit in leaking["unit"].unique()[:_LEAKS_SHOWN]:
        one_per_side = leaking[leaking["unit"] == unit].drop_duplicates("side")
        is_one_image = one_per_side["picture"].nunique() == 1 or one_per_side["pixels"].nunique() == 1
        link = f"are linked by {keep_together}" if keep_together and not is_one_image else "show the same image"
        places = [f"{place} ({side})" for place, side in one_per_side[["place", "side"]].to_numpy()]
        lines.append(f"  {' and '.join(places)} {link}")
    heading = f"The split leaks. {len(leaking):,} rows belong together, and lie on different sides, such as:"
    return "\n".join([heading, *lines])


def draw_units(units: np.ndarray, groups: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Marks whole units that hold about `share` of each group's rows: at least one row if it can, and never all."""
    members: dict[int, Counter[object]] = defaultdict(Counter)
    for unit, group in zip(units.tolist(), groups.tolist(), strict=True):
        members[unit][group] += 1
    left = Counter(groups.tolist())
    wanted = Counter({group: max(1, int(share * count + 0.5)) for group, count in left.items() if share})
    chosen = []
    for unit in random.permutation(sorted(members)).tolist():
        taken = members[unit]
        useful = sum(count for group, count in taken.items() if wanted[group] > 0)
        if 2 * useful > taken.total() and all(left[group] > count for group, count in taken.items()):
            left.subtract(taken)
            wanted.subtract(taken)
            chosen.append(unit)
    return np.isin(units, chosen)
