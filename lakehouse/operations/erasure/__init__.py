"""Takes a person out of everything that a lake holds, and shows that nothing is left.

    erase       the steps in order
    rewriting   every release, beside other writers
    releases    one release as it would be had the rows never been delivered
    ledgers     the same for a table's ledger
    partitions  and for its partitions
    decisions   and for its holds, approvals and rollbacks
    recorded    the code that built each
    links       the keys that tie other sources' rows to a person
    histories   what is kept beside the releases: verdicts, alerts and Delta's old commits
    search      looking for a value in every stored file
    receipt     what went, and what is beyond reach
    export      all that is held on one person

Keeping an erased person out is part of every build, in `engine.ingest`.
"""
