"""The identity of a snapshot: its dataset, date and content."""

import hashlib
from datetime import UTC, date, datetime

from pydantic import Field

from coinclusters.core.messages import Message, Parameter
from coinclusters.core.strict_model import StrictModel
from coinclusters.recipes.recipe import Recipe

#: The `source` of a snapshot that was fetched.
LIVE = "live API"
#: How far a snapshot's date may be ahead of UTC's, since the user's time zone may be.
MAX_DAYS_AHEAD = 1


class SnapshotMetadata(StrictModel):
    """The identity of a snapshot, and how it was ingested. A receipt stores this as JSON.

    Attributes:
        is_dated: False if `as_of` is only the file's modification date.
        source: The file's name, or `LIVE`.
        file_hash: For a table, the hash of its file. `content_hash` covers the read options too.
        is_forced: The user accepted the snapshot, however it differs from the previous one.
        is_reingested: The snapshot is stored, was superseded by another of its date, and is now
            to become the latest again.
        recipes: The recipes that were requested, for a rebuild that has only the payload.
    """

    dataset: str
    as_of: date
    is_dated: bool
    source: str
    content_hash: str
    file_hash: str | None = Field(default=None, exclude=True)
    is_forced: bool = False
    is_withdrawn: bool = False
    is_reingested: bool = Field(default=False, exclude=True)
    recipes: tuple[Recipe, ...] = ()
    received_at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def is_fetched(self) -> bool:
        """Whether the snapshot came from the live API."""
        return self.source == LIVE

    @property
    def days_ahead(self) -> int:
        """The number of days by which `as_of` was in the future at `received_at`."""
        return (self.as_of - self.received_at.date()).days


def hash_content(*parts: bytes) -> str:
    """Return the SHA-256 of the concatenated `parts`, in hexadecimal."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def get_utc_today() -> date:
    """Return the current date in UTC."""
    return datetime.now(UTC).date()


def describe_inferred_date(metadata: SnapshotMetadata) -> list[Message]:
    """Return a note if the snapshot's date was inferred from a modification time."""
    if metadata.is_dated:
        return []
    return [
        Message(
            t"No date was given for {metadata.source}, so it is dated by a modification date, "
            t"{metadata.as_of}. {Parameter('as_of')} states the real one."
        )
    ]


def describe_future_date(as_of: date) -> Message:
    """Return the reason for rejecting a snapshot whose date `as_of` is in the future."""
    return Message(
        t"Held as rejected: {as_of} is in the future, so it would hide every snapshot until then. "
        t"Withdraw it, and run it again with its real date in {Parameter('as_of')}."
    )
