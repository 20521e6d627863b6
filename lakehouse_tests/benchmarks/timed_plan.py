"""Run `lakehouse plan`, and print the CPU seconds of its analysis and of the whole process."""

import gc
import time
from contextlib import redirect_stdout
from io import StringIO

from lakehouse import cli

spent = []


def timed(function):
    def run(*arguments):
        start = time.process_time()
        result = function(*arguments)
        spent.append(time.process_time() - start)
        return result

    return run


def main():
    gc.set_threshold(200_000)  # as the command line does, before it imports the engine
    from lakehouse.engine.compile import compiler
    from lakehouse.engine.compile.sql_query import SqlQuery

    SqlQuery.bind, compiler.derive_windows = timed(SqlQuery.bind), timed(compiler.derive_windows)
    with redirect_stdout(StringIO()):
        assert cli.run(["plan"]) == 0
    assert spent
    print(sum(spent), time.process_time())


if __name__ == "__main__":
    main()
