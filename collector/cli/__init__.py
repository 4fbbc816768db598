"""The `collector` command. Each subcommand is a module with `main(argv) -> int`."""

import importlib
import os
import sys

from collector.cli.commands import COMMANDS, CommandError
from collector.settings import SettingsError
from collector.stores.base import StoreError


def main() -> int:
    argv = sys.argv[1:]
    name = argv.pop(0) if argv and not argv[0].startswith("-") else None
    try:
        if name is not None and name not in COMMANDS:
            raise SettingsError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
        status: int = importlib.import_module(f"{__name__}.{name or 'run'}").main(argv)
        sys.stdout.flush()
    except SettingsError as error:
        return _fail(str(error), 2)
    except CommandError as error:
        return _fail(str(error), 1)
    except StoreError as error:
        return _fail(f"{error}; {error.hint}" if error.hint else str(error), 1)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _fail(message: str, status: int) -> int:
    print(f"collector: {message}", file=sys.stderr)
    return status
