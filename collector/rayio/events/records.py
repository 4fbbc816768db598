"""Lines that the collector writes in its own name."""

import base64
import hashlib
from datetime import UTC, datetime

import msgspec


def node_death(session: str, node: str, when: datetime) -> bytes:
    """The DEAD event that Ray never pushes for a head."""
    node_id = base64.b64encode(bytes.fromhex(node)).decode()
    reason = "The collector saw this node's raylet go. Ray gave no cause."
    transition = {
        "state": "DEAD",
        "timestamp": when,
        "deathInfo": {"reason": "UNSPECIFIED", "reasonMessage": reason},
    }
    return msgspec.json.encode(
        {
            # The id is the same after a restart, so that readers can recognise a duplicate.
            "eventId": hashlib.sha224(f"dead {session} {node}".encode()).digest(),
            "sourceType": "COLLECTOR",
            "eventType": "NODE_LIFECYCLE_EVENT",
            "timestamp": when,
            "severity": "INFO",
            "sessionName": session,
            "nodeId": node_id,
            "message": reason,
            "nodeLifecycleEvent": {"nodeId": node_id, "stateTransitions": [transition]},
        }
    )


def rejection(data: bytes, reason: str) -> bytes:
    """A line of `rejected/`. The element is kept as text, as it may not be JSON."""
    record = {"at": datetime.now(UTC), "reason": reason, "text": data.decode(errors="replace")}
    return msgspec.json.encode(record) + b"\n"


class _Emitted(msgspec.Struct, rename="camel"):
    node_id: bytes


def emitter(line: bytes) -> str | None:
    """The hex id of the node that sent the event, if it says."""
    try:
        node = msgspec.json.decode(line, type=_Emitted).node_id
    except (ValueError, RecursionError):
        return None
    return node.hex() if len(node) == 28 and node.strip(b"\xff") else None
