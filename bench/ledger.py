"""Times `tsugi ledger` on a large file."""

import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

from bench import proxies
from bench.load import warm_up
from bench.proxies import BenchOptions, create_environment
from bench.table import Row, format_number
from bench.workloads import SMALL

ROWS = 10_000_000


def fill_ledger(path: Path) -> None:
    """Copies the newest row with new serial numbers until the table has `ROWS` rows."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = OFF")
        (row_count,) = database.execute("SELECT count(*) FROM attempts").fetchone()
        column_names = [
            name for (name,) in database.execute("SELECT name FROM pragma_table_info('attempts')")
        ]
        values = ", ".join("serial + n" if name == "serial" else f'"{name}"' for name in column_names)
        database.execute("CREATE TEMP TABLE newest AS SELECT * FROM attempts ORDER BY serial DESC LIMIT 1")
        database.execute(
            "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
            f" INSERT INTO attempts SELECT {values} FROM numbers CROSS JOIN newest",
            (ROWS - row_count,),
        )


def measure_totals(options: BenchOptions) -> list[Row]:
    with create_environment(SMALL, options) as environment:
        with proxies.start_tsugi(environment) as tsugi:
            warm_up(environment, tsugi)
        fill_ledger(environment.ledger_path)
        start_time = time.perf_counter()
        command = [str(options.tsugi), "ledger", "--config", str(environment.settings_path)]
        subprocess.run(command, env={}, stdout=subprocess.DEVNULL, check=True)
        elapsed = time.perf_counter() - start_time
    return [Row(f"`tsugi ledger`, {ROWS:,} rows", "Time, s", tsugi=format_number(elapsed))]
