"""A page of ListObjectsV2. botocore's parser would take most of a listing's CPU time."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from collector.stores.base import Entry
from collector.stores.objects import Page


def parse_page(body: bytes) -> Page:
    """Raises `ValueError` or `SyntaxError` for any other answer."""
    page = ElementTree.fromstring(body)
    # Most servers put every tag in S3's namespace, and some in none.
    namespace = page.tag[: page.tag.find("}") + 1]

    def text(parent: ElementTree.Element, tag: str) -> str:
        if not (found := parent.findtext(namespace + tag)):
            raise ValueError(f"no {tag}")
        return found

    # botocore asks for encoded names, since XML can't hold every character. Not all servers agree.
    decoded = unquote_plus if page.findtext(f"{namespace}EncodingType") == "url" else str

    def entry(item: ElementTree.Element) -> Entry:
        name, size = decoded(text(item, "Key")), int(text(item, "Size"))
        return Entry(name, size, _time(text(item, "LastModified")))

    objects = [entry(item) for item in page.findall(f"{namespace}Contents")]
    folders = [decoded(text(item, "Prefix")) for item in page.findall(f"{namespace}CommonPrefixes")]
    has_more = text(page, "IsTruncated") == "true"
    return Page(objects, folders, text(page, "NextContinuationToken") if has_more else None)


def _time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = parsedate_to_datetime(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
