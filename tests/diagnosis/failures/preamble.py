"""Imported by every recorded job."""

import ctypes
import os
import sys
import time

HERE = os.path.dirname(os.path.abspath(__file__))


def first_time(name):
    """Whether no process has called it with this name before."""
    try:
        os.mkdir(os.path.join(HERE, name))
    except FileExistsError:
        return False
    return True


def wait_for(name):
    while not os.path.exists(os.path.join(HERE, name)):
        time.sleep(0.2)


def executable(command):
    path = os.path.join(HERE, f"start-{os.getpid()}.sh")
    with open(path, "w") as file:
        print(f"#!/bin/sh\n{command}", file=file)
    os.chmod(path, 0o755)
    return path


def segfault():
    ctypes.string_at(0)


def fill_memory():
    """Takes at most 2 GiB, which is over the threshold of the stage's node."""
    time.sleep(1.5)
    held = []
    for _ in range(32):
        held.append(b"x" * 2**26)
        time.sleep(0.1)
    time.sleep(30)
    sys.exit("the memory monitor did not kill this worker")
