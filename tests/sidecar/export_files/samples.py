"""The recorded export files, and small made-up records."""

import base64
import json
from pathlib import Path

from collector.sidecar.sources.export_files import ExportTailer

RECORDINGS = Path(__file__).parents[2] / "recordings"
FILES = RECORDINGS / "export-files/logs/export_events"
SESSION = "session_2026-12-25_05-57-16_026575_16047"
NODE = "b29b1bba6887e885af956572cb303479bdd049c4aceffd1632d6e62c"
SECOND = 1_798_178_260


def b64(hex_id):
    return base64.b64encode(bytes.fromhex(hex_id)).decode()


def unb64(text):
    return base64.b64decode(text).hex()


def task_id(number):
    return b64(f"{number:040x}02000000")


def record(kind, name, **data):
    fields = {"event_id": name, "source_type": f"EXPORT_{kind}", "timestamp": SECOND}
    return json.dumps({"event_data": data, **fields}).encode() + b"\n"


def task(number, name="", **data):
    data = data or {"state_updates": {"state_ts_ns": {"8": str(SECOND * 10**9)}}}
    return record("TASK", name or f"e{number}", task_id=task_id(number), job_id="AgAAAA==", **data)


def tasks(numbers):
    return b"".join(map(task, numbers))


def payload(event):
    [found] = [value for value in event.values() if isinstance(value, dict)]
    return found


def numbers(events):
    return [int(unb64(payload(event)["taskId"])[:40], 16) for event in events]


def export_folder(root, session=SESSION):
    folder = root / session / "logs/export_events"
    folder.mkdir(parents=True)
    (root / session / f"metrics_export_port_{NODE}").write_text("0")
    return folder


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def tailer(core):
    return ExportTailer(core.sessions, core.spool, core.intake, core.ledger)


async def drain(source, **options):
    while await source.poll(**options):
        pass
