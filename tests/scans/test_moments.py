"""Moments that are added, saved and fitted again."""

import io
import json

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, assert_same, messy

import duckreg

OPTIONS = {"by": "g", "weights": "w", "missing": "impute"}
FITS = [
    ("ols", {}), ("ols_summary", {}), ("lasso", {"penalty": 0.1, "standardize": True}),
    ("ridge", {"penalty": 1, "intercept": False}), ("group_lasso_path", {"n_penalties": 4}),
]  # fmt: skip


def parts():
    """Partitions that differ in their levels, groups and types."""
    first = (
        messy(0)
        .filter(pl.col("c") != "e", pl.col("g") != 0)
        .cast({"g": pl.Int8, "a": pl.Decimal(9, 2)})
    )
    second = (
        messy(1)
        .filter(pl.col("c").ne_missing("w"))
        .with_columns(pl.col("g") * 1000, pl.col("b") + 1e3)
    )
    third = messy(2).with_columns(a=pl.lit(None, pl.Float64), c=pl.lit(None, pl.String))
    return [first, second.clear(), second, third]


@pytest.mark.parametrize(("name", "options"), FITS)
def test_added_and_reloaded_moments_equal_one_scan(tmp_path, name, options):
    whole = pl.concat([part.cast({"g": pl.Int64, "a": pl.Float64}) for part in parts()])
    total = duckreg.moments(parts()[0], "y", **OPTIONS)
    for part in parts()[1:]:
        total.save(tmp_path / "m")
        total = duckreg.Moments.load(tmp_path / "m") + part.regreg.moments("y", **OPTIONS)
    fit = getattr(duckreg, name)
    assert_same(fit(total, "y", **options), fit(whole, "y", **OPTIONS, **options))
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_adding_leaves_both_sides_as_they_were():
    first, second = (duckreg.moments(messy(seed), "y") for seed in range(2))
    before = duckreg.ols(first, "y")
    assert duckreg.ols(sum([first, second, first]), "y")["n_obs"][0] > 2 * before["n_obs"][0]
    assert_same(duckreg.ols(first, "y"), before, 0)


@pytest.mark.parametrize("folds", [{"folds": 4, "seed": 3}, {"fold_column": "w"}])
def test_cross_validation_from_saved_moments(tmp_path, folds):
    frame = messy(0)
    duckreg.moments(frame, "y", **folds).save(tmp_path / "m")
    saved = duckreg.Moments.load(tmp_path / "m")
    assert_same(
        duckreg.lasso_cv(saved, "y", n_penalties=9),
        frame.regreg.lasso_cv("y", n_penalties=9, **folds),
    )
    assert "cv_mse" not in duckreg.lasso_path(saved, "y", n_penalties=3).columns


def test_refusals():
    frame = messy(0)
    moments = duckreg.moments(frame, "y", exclude="w")
    for call, message in [
        (lambda: moments + duckreg.moments(frame, "y"), "their features differ"),
        (lambda: duckreg.ols(moments, "a"), "made with target 'y', not 'a'"),
        (lambda: duckreg.ols(moments, "y", missing="impute"), "made with missing 'drop'"),
        (lambda: duckreg.ols(moments, "y", exclude="a"), "made with features"),
        (lambda: duckreg.ols(moments, "y", errors="hc1"), "need the rows"),
        (lambda: duckreg.lasso_cv(moments, "y"), "made with folds"),
    ]:
        with pytest.raises(duckreg.DuckregError, match=message):
            call()


def test_a_damaged_file_is_refused_or_harmless(tmp_path):
    moments, path = duckreg.moments(messy(0), "y", **OPTIONS), tmp_path / "m"
    moments.save(path)
    whole, expected, refused = path.read_bytes(), duckreg.ols(moments, "y"), 0
    flipped = (
        whole[:k] + bytes([whole[k] ^ 0x10]) + whole[k + 1 :] for k in range(0, len(whole), 23)
    )
    for damaged in (b"", b"x,y\n1,2\n", whole[:-30], whole[100:], *flipped):
        path.write_bytes(damaged)
        try:
            assert_same(duckreg.ols(duckreg.Moments.load(path), "y"), expected, 0)
        except duckreg.DuckregError as error:
            refused += "damaged" in str(error)
    assert refused > len(whole) / 30


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    moments, path = duckreg.moments(messy(0), "y"), tmp_path / "m"
    moments.save(path)
    before = path.read_bytes()

    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        moments.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    header = json.dumps({"format": "duckreg-moments", "version": 99}).encode()
    np.savez(file := io.BytesIO(), header=np.frombuffer(header, np.uint8))
    (tmp_path / "m").write_bytes(file.getvalue())
    with pytest.raises(duckreg.DuckregError, match="Upgrade duckreg"):
        duckreg.Moments.load(tmp_path / "m")


def first_format_rows():
    i = pl.int_range(60)
    return pl.select(
        x=pl.when(i % 11 > 0).then(i * i % 17), c=pl.format("level {}", i % 3), y=i % 13 / 4,
        g=i % 2, w=1 + i % 4, year=2020 + i // 20,
    )  # fmt: skip


def test_the_first_format_still_opens():
    saved = duckreg.Moments.load(ROOT / "tests" / "formats" / "version_1.moments")
    expected = first_format_rows().regreg.ridge_cv("y", fold_column="year", **OPTIONS)
    assert_same(duckreg.ridge_cv(saved, "y"), expected)
