"""Builds a project's tables into a lake. It knows no particular project, and nothing of Dagster.

Its entry points are in `build`. Imports run down this list:

    build        runs the steps below for each table, and retries a lost commit
    commit       records outcomes in the transaction, and publishes it
    audit        checks partitions against others, and tables as a whole
    materialize  one strategy for each kind of table; validates and writes rows
    merge        keeps each key's latest row, for tables that read a source
    ingest       takes new deliveries into bronze
    runtime      the request, the resources and the context that those steps share
    workspace    a project joined to its lake and settings
    plan         works out what is stale, without I/O
    state        the transaction, and changes as data
    compile      turns declarations into checked, hashed tables
"""
