"""The part of the day in which a node may use its machine."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Self

from gradmint_protocol.errors import BadInput


@dataclass(frozen=True)
class Hours:
    """In local time. Equal ends mean all day."""

    start: time = time(0)
    end: time = time(0)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            start, end = (
                datetime.strptime(part.strip(), "%H:%M") for part in text.replace("24:00", "00:00").split("-")
            )
        except ValueError:
            raise BadInput(f"{text!r} is not a span of hours; write it like 23:00-07:00") from None
        return cls(start.time(), end.time())

    def check_fits(self, job_seconds: float) -> None:
        if not self.allow(datetime.combine(datetime.now(), self.start), job_seconds):
            raise BadInput(f"a job of this run takes {timedelta(seconds=round(job_seconds))}; give longer --hours")

    def allow(self, now: datetime, seconds: float = 0) -> bool:
        """Whether work that starts now and takes this long stays within the hours."""
        day, start = timedelta(days=1), datetime.combine(now.date(), self.start)
        length = (datetime.combine(now.date(), self.end) - start) % day
        return not length or (now - start) % day + timedelta(seconds=seconds) < length
