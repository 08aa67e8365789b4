"""Errors that a user can act on. Each message states the cause and the fix."""

from string.templatelib import Template

from coinclusters.core.messages import Message, Text


class CoinclustersError(Exception):
    """An invalid input or option. Commands print its message, without a traceback.

    Attributes:
        message: The text, with the parameters that it names as data. Pass a template to name one:
            `CoinclustersError(t"Name the key with {Parameter('id')}.")`.
    """

    def __init__(self, message: Template | Text) -> None:
        self.message = Message(message)
        super().__init__(self.message)

    def __str__(self) -> str:
        return str(self.message)


class TransientError(CoinclustersError):
    """A failure that a retry may not meet again, such as a timeout."""


class StorageError(Exception):
    """The data directory cannot be read or written.

    The input is not at fault, so the whole flow run stops and no input is marked as failed.
    """


class RepairedError(StorageError):
    """A query met a damaged file, which is now repaired. The query can be repeated."""
