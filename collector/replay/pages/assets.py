"""The pages' style and scripts, and Plotly's script from its installed package."""

from pathlib import Path

from aiohttp import web

from collector.history.errors import Unknown
from collector.replay import installed

routes = web.RouteTableDef()

PLOTLY = installed.find("plotly", "package_data/plotly.min.js")
_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}


@routes.get("/static/{name}")
async def static_file(request: web.Request) -> web.FileResponse:
    name = request.match_info["name"]
    path = PLOTLY if name == "plotly.min.js" else _FILES.get(name)
    if path is None:
        raise Unknown(f"there is no file {name!r}")
    # The browser asks each time whether its copy is current, so an upgrade shows at once.
    return web.FileResponse(path, headers={"Cache-Control": "no-cache"})
