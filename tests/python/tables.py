"""Holds ./tables/*.csv against ./tables/*.parquet, and prints each table's rows."""

import json
from pathlib import Path

import duckdb
import pandas as pd

tables = {}
for path in Path("tables").glob("*.parquet"):
    typed = duckdb.sql(f"SELECT * REPLACE (epoch_us(time) AS time) FROM '{path}'").df()
    text = pd.read_csv(path.with_suffix(".csv"), dtype={"job": str})
    assert list(text.columns) == list(typed.columns) and len(text) == len(typed), path
    if len(text):
        text["time"] = pd.to_datetime(text["time"]).dt.as_unit("us").astype("int64")
    numbers = typed.select_dtypes("number").columns
    pd.testing.assert_frame_equal(
        typed[numbers].astype(float), text[numbers].astype(float), rtol=1e-15
    )
    tables[path.stem] = {
        "columns": list(typed.columns),
        "rows": json.loads(typed.to_json(orient="records")),
    }
print(json.dumps(tables))
