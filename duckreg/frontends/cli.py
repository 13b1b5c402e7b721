"""The `duckreg` command: DuckDB's own shell cannot load Python functions."""

import argparse
import io
import re
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from duckreg.frontends.sql.register import register

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

# A fit's last columns are there for `linear_predict`. They would crowd out its statistics.
_FOR_PREDICTION = ["feature", "level", "fill"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="duckreg", description="Run SQL with duckreg's functions."
    )
    script = parser.add_mutually_exclusive_group(required=True)
    script.add_argument("file", nargs="?", help="a file of SQL statements, or - for standard input")
    script.add_argument("-c", "--command", help="SQL statements as text")
    script.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("-d", "--database", default=":memory:", help="a database file")
    parser.add_argument("--read-only", action="store_true", help="open the database read-only")
    parser.add_argument("--csv", action="store_true", help="print every row and column, as CSV")
    return parser


def _script(options: argparse.Namespace) -> str:
    if options.command is not None:
        return options.command
    if options.file != "-":
        return Path(options.file).read_text("utf-8-sig")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    return sys.stdin.read()


def _show(result: "DuckDBPyRelation") -> None:
    if "term" in result.columns and result.columns[-3:] == _FOR_PREDICTION:
        result = result.project(f"* EXCLUDE ({', '.join(_FOR_PREDICTION)})")
    # To fit a narrower width, DuckDB would leave out the middle columns.
    result.show(max_rows=200, max_width=10_000)


def _message(error: Exception) -> str:
    """DuckDB wraps our message in its own words, and in a traceback or the line of the query."""
    refusal = re.match(
        r"(?s)Invalid Input Error: (?:.*?DuckregError: )?(.*?)(?:\n\n(?:At:|LINE \d).*)?$",
        str(error),
    )
    return refusal[1] if refusal else str(error)


def main(arguments: Sequence[str] | None = None) -> int:
    """Without `arguments` this is the process, and Ctrl-C ends it at once."""
    # A KeyboardInterrupt would surface as a traceback from DuckDB, an import or Numba's compiler.
    if arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    options = _parser().parse_args(arguments)
    if options.version:
        print(f"duckreg {metadata.version('duckreg-sql')}")
        return 0
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    import duckdb

    try:
        script = _script(options)
        with register(duckdb.connect(options.database, read_only=options.read_only)) as connection:
            for statement in connection.extract_statements(script):
                result = connection.sql(statement.query)
                if result is None or (
                    result.columns == ["Count"] and statement.type.name != "SELECT"
                ):  # a write reports its rows
                    continue
                if options.csv:
                    sys.stdout.write(result.pl().write_csv())
                else:
                    _show(result)
                sys.stdout.flush()
    except (duckdb.Error, OSError, UnicodeError) as error:
        print(f"duckreg: {_message(error)}", file=sys.stderr)
        return 1
    return 0
