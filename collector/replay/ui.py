"""Ray's own web UI, served from the installed Ray package."""

import functools
import importlib.util
import re
from pathlib import Path

from aiohttp import web

from collector.history.errors import Unknown
from collector.history.session import Session
from collector.replay import pages
from collector.replay.routing import SessionRoutes

routes = SessionRoutes()

FILES = web.AppKey("files", dict[str, Path])

_BANNER = Path(__file__).with_name("banner.js")
_BANNER_PATH = "static/replay-banner.js"
_MAIN = re.compile(r"static/js/main\.\w+\.js")
# The UI offers the logs of living nodes only, and a replay has none. Where a version of the UI
# doesn't match these, the session's `about` page still links to each node's logs.
_LOGS_OF_THE_DEAD = (
    (re.compile(rb'(\.summary\.filter\(\(?\w+=>)"ALIVE"===\w+\.raylet\.state'), rb"\1!0"),
    (re.compile(rb'"DEAD"!==\w+\.state&&(?=.{0,80}"/logs/\?nodeId=")'), b""),
)


def find_build() -> Path | None:
    """The folder of the built UI. Ray is not imported, which would take seconds."""
    ray = importlib.util.find_spec("ray")
    for package in (ray and ray.submodule_search_locations) or ():
        build = Path(package, "dashboard", "client", "build")
        if (build / "index.html").is_file():
            return build
    return None


def list_files(build: Path | None) -> dict[str, Path]:
    """The UI's files by URL path. A request is looked up here, so it can reach no other file."""
    if build is None:
        return {}
    files = {path.relative_to(build).as_posix(): path for path in build.rglob("*")}
    return {name: path for name, path in files.items() if path.is_file()} | {_BANNER_PATH: _BANNER}


@routes.get("")
async def front_page(request: web.Request, session: Session) -> web.Response:
    index = request.app[FILES].get("index.html")
    if index is None:
        return await pages.about(session, has_ui=False)
    banner = f'<script defer src="{_BANNER_PATH}"></script></head>'
    return web.Response(text=index.read_text().replace("</head>", banner), content_type="text/html")


@routes.get("about")
async def about_page(request: web.Request, session: Session) -> web.Response:
    return await pages.about(session, has_ui=bool(request.app[FILES]))


@routes.get("{name:static/.+|favicon\\.ico}")
async def static_file(request: web.Request, session: Session) -> web.StreamResponse:
    name = request.match_info["name"]
    path = request.app[FILES].get(name)
    if path is None:
        raise Unknown(f"Ray's UI has no file {name!r}")
    if _MAIN.fullmatch(name):
        return web.Response(body=_adapted(path), content_type="text/javascript", charset="utf-8")
    return web.FileResponse(path)


@functools.cache
def _adapted(path: Path) -> bytes:
    script = path.read_bytes()
    for pattern, replacement in _LOGS_OF_THE_DEAD:
        script = pattern.sub(replacement, script)
    return script
