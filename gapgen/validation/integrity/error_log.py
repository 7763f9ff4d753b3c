"""Collection of error messages in bounded memory."""

from dataclasses import dataclass, field

from gapgen.validation.results import Check

_MAX_MESSAGES = 5


@dataclass
class ErrorLog:
    """The number of errors of one kind, and the messages of the first few."""

    count: int = 0
    messages: list[str] = field(default_factory=list)

    def add_error(self, message: str) -> None:
        self.update(ErrorLog(count=1, messages=[message]))

    def update(self, other: ErrorLog) -> None:
        """Append the errors of `other`."""
        self.count += other.count
        self.messages += other.messages[: _MAX_MESSAGES - len(self.messages)]

    def to_check(self, name: str, scope: str, inconclusive_reason: str = "") -> Check:
        """Return a check that fails if any error was logged.

        Args:
            name: The name of the check.
            scope: What was examined, such as "80 rows". It is the detail of a passed check.
            inconclusive_reason: Why an error could have gone undetected. If it is not empty, a log
                without errors gives the status "not checked".
        """
        if self.count:
            detail = f"{self.count:,} {'fault' if self.count == 1 else 'faults'}"
            if self.count > _MAX_MESSAGES:
                detail += f", of which the first {_MAX_MESSAGES} are named"
            return Check(name=name, status="failed", detail=detail, faults=self.messages)
        if inconclusive_reason:
            return Check(name=name, status="not checked", detail=inconclusive_reason)
        return Check(name=name, status="passed", detail=scope)
