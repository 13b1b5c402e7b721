"""CSV files as people save them: the clean result, or a refusal with a source that gives it."""

import contextlib
import csv
import datetime
import gzip
import io
import re

import duckdb
import polars as pl
import pytest
from numpy.testing import assert_allclose

from duckreg.frontends.sql.sources import relation_of
from duckreg.quoting import literal

SOURCES = r"'read_csv\((?:[^']|'')*'"
MANY_ROWS = "1,10\n2,20\n" * 11_000


@pytest.fixture
def con(shared_connection):
    return shared_connection


@pytest.fixture
def saved(tmp_path):
    def save(content, name="it's {0}.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return save


def rows(con, path):
    return con.sql(f"FROM {relation_of(path, 'source')}")


def pasted(con, path, cause):
    """Fits the refusal's sources by place, and gives the last estimate."""
    with pytest.raises(duckdb.Error, match=cause) as refusal:
        con.execute("FROM ols_fit(?, 'y')", [path]).fetchall()
    sources = re.findall(SOURCES, str(refusal.value).partition("use the source ")[2])
    return lambda place: con.sql(f"FROM ols_fit({sources[place]}, 'y')").pl()["estimate"][-1]


@pytest.mark.parametrize("gap", ["#N/A", "NA", "N/A", "n/a", "#DIV/0!", "NULL", '"NA"', ".", " "])
@pytest.mark.parametrize("row", ["{},20", "2,{}"])
def test_markers_among_numbers_are_gaps(sql, saved, gap, row):
    fit = sql.ols(saved(f"x,y\n1,10\n{row.format(gap)}\n3,30\n4,40\n"), "y")
    assert fit.select("term", "n_obs", "n_dropped").row(1) == ("x", 3, 1)
    assert fit["estimate"][1] == pytest.approx(10)


def test_na_stays_a_level_and_a_name(sql, saved):
    path = saved("region,NA,y\nNA,1,1\nNA,2,2\nEU,1,6\nEU,NA,9\nEU,3,8\n,1,1\n")
    fit = sql.ols(path, "y")
    assert fit["term"].to_list() == ["(intercept)", "region=EU", "region=NA", "NA"]
    assert_allclose(fit["estimate"], [5, 0, -5, 1])
    assert fit["n_dropped"][0] == 2


def test_text_keeps_its_row_beside_markers(con, tmp_path):
    path = str(tmp_path / "long.csv")
    con.sql(
        "SELECT if(range % 9 = 0, 'NA', range::VARCHAR) AS x, range || repeat('-', 80) AS label FROM range(200000)"
    ).write_csv(path)
    found = rows(con, path).pl()
    assert (len(found), found["x"].null_count()) == (200_000, 22_223)
    assert (found["x"] == found["label"].str.strip_chars("-").cast(int)).all()


def test_markers_do_not_make_a_row_of_the_header(con, saved):
    found = rows(con, saved("name,2019,2020\na,NA,1\nb,2,NA\n")).pl()
    assert found.to_dict(as_series=False) == {
        "name": ["a", "b"], "2019": [None, 2], "2020": [1, None],
    }  # fmt: skip


def test_names_stay_text(con, saved):
    found = rows(con, saved('it\'s {0},"a"") --",typed,cell\n1,NA,b,13/01/2024\n2,3,NA,NA\n')).pl()
    assert found.columns == ["it's {0}", 'a") --', "typed", "cell"]
    assert found.rows() == [(1, None, "b", datetime.date(2024, 1, 13)), (2, 3, "NA", None)]


def test_types_are_those_that_duckdb_finds(con, saved):
    path = saved(
        'i,big,f,b,d,s,z,t,"te""xt"\n'
        "-1,9007199254740993,1e-3,true,2024/01/31,2024-01-31 10:00:00.5,2024-01-31T10:00:00+02,10:00:00,007\n"
        '31,1,2.5,false,2024/02/01,2024-02-01 00:00:00,2024-02-01T00:00:00Z,11:30:00,"a,\n""b"""\n'
    )
    assert rows(con, path).pl().equals(con.read_csv(path).pl())
    assert rows(con, path).types == con.read_csv(path).types


def test_what_comes_after_the_sniffed_rows(con, sql, saved):
    fit = sql.ols(saved(f'x,y\n{MANY_ROWS}NA,5\n3.0,30\n"4",40\n'), "y")
    assert (fit["n_obs"][0], fit["n_dropped"][0]) == (22_002, 1)
    for late in ("1.5,15", "25e-1,25"):
        slope = pasted(con, saved(f"x,y\n{MANY_ROWS}{late}\n"), "'x' holds .* unlike its first")
        assert slope(0) == pytest.approx(10, rel=1e-12)


def test_a_late_time_of_day_is_not_cut_off(con, saved):
    path = saved("day\n" + "2024-01-01\n" * 22_000 + "2024-01-02 12:00:00\n")
    with pytest.raises(duckdb.Error, match='Could not convert string "2024-01-02 12:00:00'):
        rows(con, path).fetchall()


@pytest.mark.parametrize(
    "content",
    [
        "x,y,\n1,10,\n2,20,\n4,40,\n",
        "x;y;;\r\n1;10;;\r\n2;20;;\r\n4;40;;\r\n",
        "x,y\n1,10,\n2,20,\n4,40,\n",
        "x,,y\n1,,10\n2,,20\n4,,40\n",
        "x,y,\n1,10,\nNA,NA,\n2,20,\n4,40,\n",
        "\ufeffx,y\n1,10\n2,20\n4,40",
        "Sales report\nx,y\n1,10\n2,20\n4,40\n",
    ],
)
def test_the_clean_result(sql, saved, content):
    fit = sql.ols(saved(content), "y")
    assert fit.select("term", "n_obs").rows() == [("(intercept)", 3), ("x", 3)]
    assert fit["estimate"][1] == pytest.approx(10)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("y,column1,column2\n1,2,3\n", ["y", "column1", "column2"]),
        ("column0,column1\n1,a\n", ["column0", "column1"]),
        ("1,a\n", ["column0", "column1"]),
        (",x\nfirst,1\n", ["column0", "x"]),
    ],
)
def test_columns_that_only_look_stray_are_kept(con, saved, content, columns):
    found = rows(con, saved(content + content.splitlines()[-1])).pl()
    assert (found.columns, len(found)) == (columns, 2)


@pytest.mark.parametrize(
    "days",
    [
        ("01/02/2024", "13/02/2024"), ("2/1/2024", "2/13/2024"), ("1.2.2024", "13.2.2024"),
        ("2024.02.01", "2024.02.13"), ("01-02-2024 15:00:00", "13-02-2024 15:00:00"),
        ("2/1/24", "2/13/24"), ("2/1/2024 3:00:00 PM", "2/13/2024 3:00:00 PM"),
    ],
)  # fmt: skip
def test_dates_that_show_their_order(con, saved, days):
    found = rows(con, saved("day,y\n{},1\nNA,2\n{},3\n".format(*days))).pl()["day"]
    first = datetime.datetime(2024, 2, 1, 15) if ":" in days[0] else datetime.date(2024, 2, 1)
    assert found.to_list() == [first, None, first + datetime.timedelta(12)]


@pytest.mark.parametrize(
    "day",
    ["0{}/01/2024", "0{}/01/24", "0{}-01-2024", "{}.1.2024", "{}/1/2024 10:00:00", "{}/1/2024 10:00",
     "{}/1/24 10:00", "{}/1/2024 3:00:00 PM"],
)  # fmt: skip
def test_ambiguous_dates(con, saved, day):
    path = saved("day,y\n{},0\n{},31\n{},60\n".format(*map(day.format, (1, 2, 3))))
    assert pasted(con, path, "ambiguous")(0) == pytest.approx(30 / 86400 if ":" in day else 30)


def test_a_column_that_is_not_used_is_not_checked(sql, saved):
    path = saved("day,x,y\n01/01/2024,1,10\n02/01/2024,2,20\n")
    for choice in ({"features": "x"}, {"exclude": "day"}):
        assert sql.ols(path, "y", **choice)["estimate"][1] == pytest.approx(10)


@pytest.mark.parametrize(
    ("content", "cause", "place"),
    [
        ("x,y\n1.5,15\nunknown,1\nunknown,2\n4.5,45\n", "numbers stored as text", 0),
        ("x,y\n1.5,15\nask,1\nask,2\n4.5,45\n", "numbers stored as text", 0),
        ("x;y\n1,5;15\n2,5;25\n", "numbers stored as text", 0),
        ("x;y\n0,15;1,5\nNA;NA\n0,25;2,5\n", "must be a number", 0),
        ('x,y\n224.018,"2,240.18"\n1,10\n', "must be a number", 0),
        ("x;y\n224,018;2.240,18\n1;10\n", "must be a number", 0),
        ('x,y\n224,"2,240"\n1,10\n', "ambiguous", 1),
        ("Sales report,\nx,y\n1,10\n2,20\n", "title", 0),
        ("Sales report,\n,\nx,y\n1,10\n2,20\n", "title", 1),
        ("x,y\n2 Jan 2024,0\n12 Jan 2024,100\n", "dates stored as text", 0),
        ('x,y\n"January 2, 2024",0\n"January 12, 2024",100\n', "dates stored as text", 0),
        ("x,y\n1,10\n2\n3,30\n", "number of cells", 0),
        ("x\ty\n1\t10\n2\n3\t30\n", "number of cells", 0),
        ("x,y\n1,10\n   \n3,30\n", "number of cells", 1),
        ("# made by a, b\n# on a Monday\nx,y\n1,10\n3,30\n", "comments", 0),
        ("x,y\r\n1,10\n2,20\r\n3,30\n", "mixes line ends", 0),
        ("x,y\r\n1,10\r\n2,20\r\n".encode("utf-16"), "UTF-16", 1),
        ("x,y\ncafé,0\nthé,10\n".encode("cp1252"), "not UTF-8", 0),
        ("y, x\n0, a\n10, b\n", "starts with a space", 0),
    ],
)  # fmt: skip
def test_a_refusal_gives_the_source_that_works(con, saved, content, cause, place):
    assert pasted(con, saved(content), cause)(place) == pytest.approx(10)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\n5 kg,50\n10 kg,100\n15 kg,150\n", "numbers stored as text"),
        ("x,y\n1,$10.00\n2,$20.00\n", "must be a number"),
        ("x,y\n5 kg,1\n900 g,2\n", "numbers stored as text"),
        ("x,y\n1,1\n2,2\n<5,3\n", "numbers stored as text"),
        ("x,yy\n1,1\n2,2\n", "Did you mean"),
    ],
)
def test_no_source_is_offered_that_would_mislead(sql, saved, content, cause):
    with sql.refuses(cause) as refusal:
        sql.ols(saved(content), "y")
    assert "read_csv" not in str(refusal.value)


def test_a_value_in_a_column_with_no_name(sql, saved):
    with sql.refuses("'column2' holds 'check this', but the header gives it no name"):
        sql.ols(saved("x,y,\n1,10,\n2,20,check this\n"), "y")


def test_other_paths(sql, saved, tmp_path):
    content = "x,y\n1,10\n#N/A,20\n3,30\n"
    (tmp_path / "part=7").mkdir()
    saved(content, "part=7/a.csv")
    saved("x,y\n2.5,25\n", "part=7/b.csv")
    paths = [
        saved(content, "UPPER.CSV"), saved(content.replace(",", "\t"), "tabs.tsv"),
        saved(gzip.compress(content.encode()), "small.csv.gz"), f'"{saved(content)}"',
        str(tmp_path / "*" / "*.csv"),
    ]  # fmt: skip
    for path in paths:
        fit = sql.ols(path, "y", features="x")
        assert (fit["estimate"][1], fit["n_dropped"][1]) == (pytest.approx(10), 1)
    with sql.refuses("No files found"):
        sql.ols(str(tmp_path / "nowhere.csv"), "y")


def test_a_table_comes_before_a_file(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved("x\n1\n", "raw.csv")
    with duckdb.connect() as con:
        con.execute("BEGIN")
        assert rows(con, "raw.csv").fetchall() == [(1,)]
        con.execute('CREATE SCHEMA raw; CREATE TABLE raw.csv AS SELECT 2; CREATE VIEW "raw.csv" AS SELECT 3')  # fmt: skip
        assert rows(con, "raw.csv").fetchall() == [(2,)]
        assert rows(con, '"raw.csv"').fetchall() == [(3,)]


def test_the_callers_access_settings_hold(saved):
    with (
        duckdb.connect(config={"enable_external_access": False}) as con,
        pytest.raises(duckdb.PermissionException),
    ):
        rows(con, saved("x,y\n1,2\n"))


def test_rows_keep_their_order(con, sql, tmp_path):
    path = str(tmp_path / "long.csv")
    con.sql(
        "SELECT range AS x, 2 * x AS y, DATE '2024-01-01' + (x % 99)::INT AS day, repeat('-', 80) AS wide, NULL AS column4 FROM range(300000)"
    ).write_csv(path)
    model = sql.ols(path, "y", features="x")
    assert sql.predict(path, model)["x"].to_list() == list(range(300_000))


@pytest.mark.parametrize("levels", [["NA", "EU", ""], ["007", "7", "NA"], ["T", "F", "NA"]])
@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_a_model_reads_back_whole(con, sql, tmp_path, levels, writer):
    frame = pl.DataFrame(
        {"key": ["#1"] * 3 + ["NA"] * 3, "c": levels * 2, "y": [1, 2, 4, 8, 16, 32]}
    )
    model, path = sql.ols(frame, "y", by="key", categorical="c"), str(tmp_path / "model.csv")
    (con.from_arrow(model.to_arrow()) if writer == "duckdb" else model).write_csv(path)
    assert_allclose(sql.predict(frame, path)["prediction"], frame["y"])


def written(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(table)
    return text.getvalue()


def numbers(table, spell):
    """The table with every number spelt another way."""
    return [[spell(c) if re.fullmatch(r"[\d.]+", c) else c for c in row] for row in table]


def with_gap(table, marker):
    """One more row, which a fit drops."""
    return written([*table[:3], [marker, *table[1][1:]], *table[3:]])


def line_three(table, line):
    return written(table[:2]) + line + written(table[2:])


COMMA = str.maketrans(".,", ",.")
CLEAN = {
    "crlf": lambda t: written(t, lineterminator="\r\n"),
    "cr": lambda t: written(t, lineterminator="\r"),
    "bom": lambda t: "\ufeff" + written(t),
    "no last line end": lambda t: written(t).rstrip(),
    "blank lines": lambda t: line_three(t, "\n") + "\n\n",
    "semicolons": lambda t: written(t, delimiter=";"),
    "tabs": lambda t: written(t, delimiter="\t"),
    "all quoted": lambda t: written(t, quoting=csv.QUOTE_ALL),
    "last separator": lambda t: written([*row, ""] for row in t),
    "rows of separators": lambda t: written(t + [[""] * len(t[0])] * 3),
    "title": lambda t: "Report\n\n" + written(t),
    "sep line": lambda t: "sep=;\n" + written(t, delimiter=";"),
    "spaces in header": lambda t: written([[f"{name} " for name in t[0]], *t[1:]]),
    "exponents": lambda t: written(numbers(t, lambda cell: f"{float(cell):.9E}")),
    **{marker: lambda t, m=marker: with_gap(t, m) for marker in ("NA", "#N/A", "#DIV/0!", ".")},
}
PASTED = {
    "decimal commas": lambda t: written(numbers(t, lambda c: f"{float(c)}".translate(COMMA)), delimiter=";"),
    "thousands": lambda t: written(numbers(t, lambda cell: f"{float(cell):,}")),
    "thousands points": lambda t: written(numbers(t, lambda c: f"{float(c):,}".translate(COMMA)), delimiter=";"),
    "padded title": lambda t: written([["Report", *[""] * (len(t[0]) - 1)], *t]),
    "line of spaces": lambda t: line_three(t, "   \n"),
    "short row": lambda t: line_three(t, "1,2\n"),
    "mixed line ends": lambda t: written(t[:9], lineterminator="\r\n") + written(t[9:]),
    "utf-16": lambda t: written(t).encode("utf-16"),
    "word for a gap": lambda t: with_gap(t, "unknown"),
    "total": lambda t: written([*t, ["Total", *t[1][1:]]]),
    "dash for a gap": lambda t: with_gap(t, "-"),
}  # fmt: skip
REFUSED = {
    "units": lambda t: written([t[0], *([f"{row[0]} g", *row[1:]] for row in t[1:])]),
    "censored": lambda t: with_gap(t, "<5"),
}


@pytest.mark.parametrize("way", CLEAN | PASTED | REFUSED)
@pytest.mark.parametrize(("sample", "target"), [("fish", "Width"), ("birthwt", "bwt")])
def test_samples_as_people_save_them(con, sql, saved, data_folder, dataset, sample, target, way):
    table = list(csv.reader((data_folder / f"{sample}.csv").read_text().splitlines()))
    path = saved((CLEAN | PASTED | REFUSED)[way](table))
    expected = dataset(sample).regreg.ols(target)

    def is_clean(source):
        fit = con.sql(f"FROM ols_fit({source}, '{target}')").pl()
        same_rows = fit.select("term", "n_obs").equals(expected.select("term", "n_obs"))
        return same_rows and fit["estimate"].to_list() == pytest.approx(
            expected["estimate"].to_list()
        )

    if way in CLEAN:
        assert is_clean(literal(path))
        return
    with sql.refuses("stored as text" if way in REFUSED else "use the source") as refusal:
        sql.ols(path, target)
    outcomes = []
    for source in re.findall(SOURCES, str(refusal.value)):
        with contextlib.suppress(duckdb.Error):
            outcomes.append(is_clean(source))
    # There the header is lost too, and the source mends only that.
    two_faults = (sample, way) == ("birthwt", "thousands points")
    assert any(outcomes) != (way in REFUSED or two_faults)
