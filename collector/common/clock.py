"""The one clock for waits and timeouts. It is monotonic, so setting the date does not move it.

Call it as `clock.now()`. A test can then assign a virtual clock to `clock.now`.
"""

import time
from collections.abc import Callable

now: Callable[[], float] = time.monotonic
