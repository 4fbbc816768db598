"""The server's own two pages. Text from the store reaches them only through `_text`."""

import html
from collections.abc import Iterable, Sequence
from urllib.parse import quote, urlencode

from aiohttp import web

from collector.common.text import counted, printable
from collector.history import listing
from collector.history.session import Session
from collector.replay.routing import LIBRARY, number

PAGE_SIZE = 100

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; margin: 2em; color-scheme: light dark }
table { border-collapse: collapse; margin: 1em 0 }
th, td { text-align: left; padding: .3em 1.2em .3em 0; border-bottom: 1px solid #8884 }
input { font: inherit; width: 24em }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'"
_ROUTES = (
    "api/jobs/",
    "api/v0/tasks?detail=1",
    "api/v0/tasks/timeline?download=1",
    "logical/actors",
    "nodes?view=summary",
    "api/replay/status",
)
_GET_THE_UI = (
    "<p>Ray is not installed here, so its web UI is missing. To get it, run "
    "<code>pip install '.[ui]'</code> in the collector's source folder (or "
    "<code>pip install 'ray[default]'</code>) and start the replay again.</p>"
)


class _Html(str):
    """Markup that is safe already."""


async def index(request: web.Request) -> web.Response:
    library, search = request.app[LIBRARY], request.query.get("q", "")
    page, addresses = number(request, "page", 1, lowest=1), await library.sessions()
    found = listing.containing(addresses, search)
    shown = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    facts = [row async for row in listing.rows(library.store, shown, addresses)]
    rows = []
    for keys, row in zip(shown, facts, strict=True):
        *names, session = listing.name_cells(keys)
        link = _link(session, f"./{quote(addresses[keys], errors='replace')}/")
        rows.append([*names, link, *listing.fact_cells(row)])
    turns = [("Newer", page - 1, page > 1), ("Older", page + 1, page * PAGE_SIZE < len(found))]
    return _page(
        "Ray sessions",
        f"<p>{counted(len(found), 'session')} in {_text(library.store.location)}</p>",
        f'<form><input name="q" value="{_text(search)}" aria-label="Search" '
        'placeholder="Part of a cluster, owner or session name"></form>',
        _table((*listing.NAME_HEADINGS, *listing.FACT_HEADINGS), rows),
        *(
            _link(word, f"?{urlencode({'q': search, 'page': to})}")
            for word, to, can in turns
            if can
        ),
    )


async def about(session: Session, *, has_ui: bool) -> web.Response:
    await session.history()
    summary = await session.summary()
    nodes, losses = [], []
    for node in summary.nodes:
        manifest = summary.manifests.get(node)
        logs = f"./#/logs/?nodeId={node}" if has_ui else f"api/v0/logs?node_id={node}"
        role = manifest.role if manifest else "-"
        nodes.append([node, role, summary.node_ending(node), _link("Logs", logs)])
        losses += [
            [node[:8], loss.kind, loss.what, loss.count, loss.bytes]
            for loss in (manifest.losses if manifest else ())
        ]
    skipped = [
        [problem.key.removeprefix(session.keys.prefix), problem.bad_lines, problem.broken]
        for problem in session.problems.found
    ]
    links = [_link("All sessions", "../../../"), *[_link("Ray Dashboard", "./")] * has_ui]
    return _page(
        session.keys.name,
        f"<p>{' · '.join(links)}</p>",
        f"<p>{_text(summary.sentence)} {_text(session.problems.sentence)}</p>",
        "" if has_ui else _GET_THE_UI,
        _table(("Node", "Role", "Ended", ""), nodes),
        _table(("Node", "Not stored", "What", "Count", "Bytes"), losses),
        _table(("Skipped in", "Bad lines", "Broken"), skipped),
        _table(("Some routes",), [[_link(route, route)] for route in _ROUTES]),
    )


def _text(value: object) -> str:
    return value if isinstance(value, _Html) else html.escape(printable(str(value)))


def _link(label: str, href: str) -> _Html:
    return _Html(f'<a href="{_text(href)}">{_text(label)}</a>')


def _table(headings: Iterable[str], rows: Sequence[Sequence[object]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{_text(c)}</td>' for c in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>" if rows else ""


def _page(title: str, *parts: str) -> web.Response:
    head = f'<meta charset="utf-8"><title>{_text(title)}</title><style>{_STYLE}</style>'
    body = "\n".join((f"<h1>{_text(title)}</h1>", *parts))
    return web.Response(
        text=f'<!doctype html><html lang="en"><head>{head}</head><body>{body}</body></html>',
        content_type="text/html",
        headers={"Content-Security-Policy": _POLICY},
    )
