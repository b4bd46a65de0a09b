"""Runs each query of a manual page on ./run.jsonl.zst, and prints their rows."""

import json
import re
import sys
from pathlib import Path

import duckdb

results = []
for language, code in re.findall(
    r"```(sql|python)\n(.*?)```", Path(sys.argv[1]).read_text(), re.S
):
    if language == "sql":
        table = duckdb.sql(code).df()
    else:
        names = {}
        exec(code, names)
        table = names["result"].reset_index()
    results.append(json.loads(table.to_json(orient="records")))
print(json.dumps(results))
