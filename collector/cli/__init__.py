"""The `collector` command. Each subcommand is a module with `main(argv) -> int`."""

import signal
import sys


def main() -> int:
    argv = sys.argv[1:]
    name = argv.pop(0) if argv and not argv[0].startswith("-") else None
    if name is None:
        # Imports take seconds at 200m CPU, and as process 1 we would miss a signal meanwhile.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
    from collector.cli.dispatch import dispatch

    return dispatch(name, argv)
