"""A job that fails, for `collector why` to explain. Ray only says that an actor died."""

import ctypes
import time
from typing import Any

import ray

_PR_SET_DUMPABLE = 4


class Decoder:
    def decode(self, name: str) -> int:
        print(f"decoding {name}", flush=True)
        time.sleep(0.5)
        if name == "scan-0004.tiff":
            ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0)  # Leave no core file on this machine.
            ctypes.string_at(0)  # A native library reads through a null pointer.
        return len(name)


def make_thumbnails(decoder: Any) -> list[int]:
    return [ray.get(decoder.decode.remote(f"scan-{number:04}.tiff")) for number in range(1, 9)]


def main() -> None:
    ray.init()
    decoder = ray.remote(Decoder).remote()
    ray.get(ray.remote(make_thumbnails).remote(decoder))


if __name__ == "__main__":
    main()
