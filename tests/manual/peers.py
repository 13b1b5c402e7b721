"""The tables of docs/coming-from.md, the data for their calls, and R's answers to them.

After changing a row for glmnet or fixest, run this file with `Rscript` and both packages installed.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

PAGE = Path(__file__).parents[2] / "docs" / "coming-from.md"
RECORDED = Path(__file__).with_name("recorded_in_r.json")
SETTINGS = {"a": 0.05, "r": 0.3, "c": 0.2}
GRID = [2.0**-k for k in range(12)]

# Each answer is a matrix with a row per term: the estimate, then any standard error and p-value.
R_PRELUDE = """
suppressMessages({library(glmnet); library(fixest)})
glmnet.control(thresh = 1e-24, epsnr = 1e-14)
setFixest_notes(FALSE)
feols <- function(...) fixest::feols(..., fixef.tol = 1e-11)
# A second fit from the first's end, since the errors use the weights from before the last step.
twice <- function(fit) function(...) fit(..., start = coef(fit(..., glm.tol = 1e-12)))
fepois <- twice(fixest::fepois)
feglm <- twice(fixest::feglm)
df <- read.csv("df.csv")
X <- as.matrix(df[c("x0", "x1", "x2")])
for (name in c("y", "won", "visits", "w", "fold")) assign(name, df[[name]])
numbers <- function(fit) {
  if (inherits(fit, "fixest_multi")) return(do.call(rbind, lapply(as.list(fit), numbers)))
  if (inherits(fit, "fixest")) return(coeftable(fit)[, c(1, 2, 4), drop = FALSE])
  matrix(head(as.vector(coef(fit)), 40))  # of a path, the first ten steps
}
show <- function(fit) {
  rows <- apply(numbers(fit), 1, function(row) toString(sprintf("%.12g", row)))
  cat("[", toString(sprintf("[%s]", rows)), "]\\n")
}
cat(format(packageVersion("glmnet")), format(packageVersion("fixest")), "\\n")
"""


def calls(peer):
    """Each row of that peer's table: its call and ours."""
    section = PAGE.read_text("utf-8").split(f"\n## {peer}\n")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("| `")]
    return [
        re.fullmatch(r"\| `(.+)` \| `(.+)` \|", row.replace(r"\|", "|")).groups() for row in rows
    ]


def panel(n=240):
    """Unbalanced, with four firms of one row. NumPy never changes what RandomState draws."""
    rng = np.random.RandomState(0)
    t, x = np.arange(n), rng.normal(size=(n, 3)) * [1, 2, 0.5] + [0, 1, 0]
    firm, year = np.r_[rng.randint(0, 20, n - 4), 20:24], rng.randint(2010, 2022, n)
    score, days = x @ [0.8, -0.3, 0.2], rng.randint(1, 5, n)
    columns = {
        "y": 20 + score + np.sin(firm) + np.cos(year) + rng.normal(size=n),
        "won": (rng.logistic(size=n) < score).astype(int),
        "visits": rng.poisson(days * np.exp(score / 2)),
        "city": rng.choice(["Lima", "Oslo", "Pune"], n),
        "w": rng.uniform(0.5, 2, n),
    }
    keys = {"firm": firm, "year": year, "days": days, "t": t, "fold": t % 5 + 1}
    return pd.DataFrame(x, columns=["x0", "x1", "x2"]).assign(**columns, **keys)


def record():
    theirs = [call for peer in ("glmnet", "fixest") for call, _ in calls(peer)]
    script = [R_PRELUDE, f"grid <- c({', '.join(map(str, GRID))})"]
    script += [f"{name} <- {value}" for name, value in SETTINGS.items()]
    script += [f"show({call})" for call in theirs]
    with tempfile.TemporaryDirectory() as folder:
        panel().to_csv(Path(folder) / "df.csv", index=False)
        (Path(folder) / "calls.R").write_text("\n".join(script))
        printed = subprocess.check_output(["Rscript", "calls.R"], cwd=folder, text=True)
    versions, *answers = printed.splitlines()
    entries = {"versions": versions.split()} | dict(
        zip(theirs, map(json.loads, answers), strict=True)
    )
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
