"""The `collector` command. Each subcommand is a module with `main(argv) -> int`."""

import gc
import signal
import sys

_OBJECTS_PER_COLLECTION = 50_000


def main() -> int:
    # At Python's default of 700, looking for cycles takes much of a start and of a replay.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    argv = sys.argv[1:]
    name = argv.pop(0) if argv and not argv[0].startswith("-") else None
    if name is None:
        # Imports take seconds at 200m CPU, and as process 1 we would miss a signal meanwhile.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
    from collector.cli.dispatch import dispatch

    return dispatch(name, argv)
