"""The command's entry point, which has to act before the rest is imported."""

import gc
import sys


class _NoPandasYet:
    """Where pandas is installed, Arrow spends 0.3 s on importing it, only to see whether it was given a Series."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas" and "ray" not in sys.modules:  # after that, a value from an engine may need it
            raise ModuleNotFoundError(name=name)


def start() -> None:
    # An installer compiles bytecode whatever PYTHONDONTWRITEBYTECODE says. Where none has, the first command does so
    # in its place, or every command would spend seconds on compiling its libraries.
    sys.dont_write_bytecode = False
    gc.set_threshold(100_000)  # most of a short command is imports, which leave no garbage
    if sys.argv[1:2] == ["load"]:
        sys.meta_path.insert(0, _NoPandasYet())
    from bulkfence.cli.main import main

    main()
