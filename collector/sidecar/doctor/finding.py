"""The outcome of one check."""

from dataclasses import dataclass
from typing import Literal

from collector.common.secrets import scrub
from collector.common.text import printable

Verdict = Literal["ok", "skip", "warn", "FAIL"]


@dataclass(frozen=True)
class Finding:
    """`warn` means that something works less well than it could, or cannot be checked yet."""

    verdict: Verdict
    text: str

    def line(self, check: str) -> str:
        return f"{self.verdict:<6}{check:<11}{printable(scrub(self.text))}"


NO_SESSION = Finding("skip", "there is no session to check")
