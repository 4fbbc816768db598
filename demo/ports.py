"""Ports for programs that will bind them only some seconds later."""

import errno
import itertools
import random
import socket
from collections.abc import Iterator

# Ray opens several listeners on ports that the kernel picks, from 32768 up. A port from there can
# be gone by the time its owner binds it, and Ray stops if that happens to its client server.
# Ray's workers take the ports from 10002 to 19999.
DEMO_PORTS = range(20000, 21000)
TEST_PORTS = range(21000, 32768)


def free_ports(candidates: range) -> Iterator[int]:
    """Those that are not in use, in turn. The order is random, so that two runs seldom meet."""
    for port in itertools.cycle(random.sample(candidates, len(candidates))):
        try:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            yield port
