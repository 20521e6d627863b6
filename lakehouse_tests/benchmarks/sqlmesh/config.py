import os

from sqlmesh.core import config as sqlmesh

config = sqlmesh.Config(
    gateways={"bench": {"connection": {"type": "duckdb", "database": os.environ["DATABASE"]}}},
    model_defaults={"dialect": "duckdb", "start": "2010-12-01"},
    variables={"files": os.environ["SALES"] + "/*.csv*"},
    disable_anonymized_analytics=True,
)
