"""Text that is not a category is refused in every front end, and labels are not."""

import pickle

import polars as pl
import pytest

import duckreg


def table(values):
    return pl.DataFrame({"v": values, "y": range(len(values))})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["5 kg", "10 kg", "15 kg"], "numbers stored as text"), (["5kg", "900g"], "numbers stored as text"),
        (["21.5 °C", "-3 °C"], "numbers stored as text"), (["１２", "３"], "numbers stored as text"),
        (["1.5", "unknown", "unknown", "4.5"], "numbers stored as text"),
        (["1.5", "ask", "ask", "ask", "4.5"], "numbers stored as text"),
        (["Perch", "PERCH"], "look the same"), (["Perch", "Perch."], "look the same"),
        (["Perch", "Ｐｅｒｃｈ"], "look the same"), (["New York", "new york"], "look the same"),
        ([" a", " b"], "starts with a space"), (["a", "b", "Total"], "row of totals"),
    ],
)  # fmt: skip
def test_refused_unless_listed_in_categorical(front, values, message):
    with front.refuses(f"{message}.*categorical"):
        front.ridge(table(values), "y", 1)
    assert len(front.ridge(table(values), "y", 1, categorical="v")) == 1 + len(set(values))


@pytest.mark.parametrize(
    "values",
    [["1Story", "2Story", "1.5Fin"], ["4G", "5G"], ["1st", "2nd"], ["AA", "Aa", "aa"], ["total", "total", "partial"]],
)  # fmt: skip
def test_labels_pass(values):
    assert len(duckreg.ridge(table(values), "y", 1)) == 1 + len(set(values))


def test_a_refusal_can_cross_between_processes():
    with pytest.raises(duckreg.DuckregError) as refusal:
        duckreg.ridge(table(["1,5", "NA"]), "y", 1)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (str(copy), copy.values, copy.others) == (str(refusal.value), ["1,5"], ["NA"])
