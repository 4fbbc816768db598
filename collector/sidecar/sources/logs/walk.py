"""Lists the regular files below a folder, following no link."""

import os
from collections.abc import Callable, Iterator

import structlog


def walk(
    root: str,
    unreadable: Callable[[str, OSError], None],
    entering: Callable[[str], None] = lambda folder: None,
) -> Iterator[tuple[str, os.stat_result]]:
    """Each file's path below `root`. A folder's files come before those of its subfolders."""
    folders = [""]
    while folders:
        folder = folders.pop()
        entering(folder)
        try:
            with os.scandir(f"{root}/{folder}") as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        try:
                            yield folder + entry.name, entry.stat(follow_symlinks=False)
                        except FileNotFoundError:
                            continue
                    elif entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                    else:
                        structlog.get_logger().warning(
                            "log_skipped",
                            path=folder + entry.name,
                            hint="links, pipes, sockets and devices are never read",
                        )
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            unreadable(folder or "./", error)
