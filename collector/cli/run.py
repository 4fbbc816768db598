"""`collector` with no command: the daemon."""

import asyncio
import gc
import os
import sys

import structlog

import collector
from collector.cli.flags import parse_flags
from collector.common import own_log
from collector.common.secrets import keep_secret, keep_secrets
from collector.settings import Settings, describe, load
from collector.stores import open_store


def main(argv: list[str]) -> int:
    settings, warnings = load(os.environ, parse_flags(argv))
    store = open_store(settings)
    start_log(settings)
    logger = structlog.get_logger()
    logger.info("starting", version=collector.__version__, **describe(settings))
    for warning in warnings:
        logger.warning("bad_setting", setting=warning)

    # Imported here, so that `--help` and a wrong setting answer at once.
    from collector.sidecar.daemon.lifecycle import Daemon
    from collector.sidecar.daemon.parts import Parts

    gc.freeze()  # What has been imported stays, so collections need not walk it.
    gc.set_threshold(700)  # Python's default again: a failed upload's cycle holds its body.
    loop = asyncio.new_event_loop()
    is_whole = loop.run_until_complete(Daemon(Parts(settings, store)).run())
    sys.stderr.flush()
    # An ordinary exit would wait for threads, such as one stuck in a DNS lookup.
    os._exit(0 if is_whole else 1)


def start_log(settings: Settings, level: str | None = None) -> None:
    keep_secrets(os.environ)
    if settings.azure_connection_string:
        keep_secret(settings.azure_connection_string.get_secret_value())
    own_log.configure(level or settings.log_level, settings.log_format)
