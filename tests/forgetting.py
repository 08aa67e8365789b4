"""Run `forget`, parse its preview, and inspect a data directory without the code under test."""

import gzip
import re
from collections import defaultdict

import duckdb
from in_process import call_command


def run_forget(workspace, *options):
    """Run `forget --yes` with `options`, and return its stdout."""
    result = call_command(workspace.home, "forget", *options, "--yes")
    assert not result.returncode, result.stderr
    return result.stdout


def parse_preview(output):
    """Return each table's rows, as lists of cells, by a key such as `("erased", "snapshot")`."""
    tables = defaultdict(list)
    pattern = r"^To be ([a-z ]+): ([\d,]+) (.+?)s?\n  .+\n((?:  .+\n)+)"
    for action, row_count, noun, body in re.findall(pattern, output, re.MULTILINE):
        tables[action, noun] = [re.split(r" {2,}", line.strip()) for line in body.splitlines()]
        assert len(tables[action, noun]) == int(row_count.replace(",", ""))
    return tables


def read_file(path):
    """Return the bytes of `path`, decompressed if it is a gzip file."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read_tables(path):
    """Return the rows of every table in a warehouse file, as dicts, by qualified table name."""
    with duckdb.connect(path, read_only=True) as connection:
        names = connection.sql("SELECT schema_name || '.' || table_name FROM duckdb_tables()")
        return {
            name: connection.sql(f"FROM {name}").to_arrow_table().to_pylist()
            for (name,) in names.fetchall()
        }


def find_files_containing(home, text):
    """Return the relative paths of the files in `home` that contain `text`.

    A warehouse is also read through SQL, since it compresses its text.
    """
    return [
        str(path.relative_to(home.directory))
        for path in home.directory.rglob("*")
        if path.is_file()
        and (
            text.encode() in read_file(path)
            or (path.suffix == ".duckdb" and text in repr(read_tables(path)))
        )
    ]
