"""The command's entry point, which has to act before the rest is imported."""

import gc
import sys


def start() -> None:
    # An installer compiles bytecode whatever PYTHONDONTWRITEBYTECODE says. Where none has, the first command does so
    # in its place, or every command would spend seconds on compiling its libraries.
    sys.dont_write_bytecode = False
    gc.set_threshold(100_000)  # most of a short command is imports, which leave no garbage
    from bulkfence.cli.main import main

    main()
