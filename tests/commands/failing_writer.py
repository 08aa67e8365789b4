"""A write to the warehouse that is killed or runs out of disk space, for a child process."""

import os
import resource
import signal
import sys
from itertools import count

from coinclusters.core.errors import StorageError
from coinclusters.warehouse.storage.store import open_store

STORAGE_ERROR_STATUS = 3
_UPDATE = "UPDATE t SET n = 2; CREATE OR REPLACE TABLE u AS SELECT hash(range) FROM range(40000)"
_FILE_EVENTS = {"os.rename", "os.link", "os.chmod", "os.truncate", "shutil.copyfile", "os.utime"}


def write_and_publish(home, *, is_erasure=False, kill_index=None, max_file_bytes=None):
    """Commit an update and publish it. SIGKILL arrives before file operation `kill_index`."""
    indices = count()

    def kill_at_index(event, _arguments):
        if event in _FILE_EVENTS and next(indices) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    try:
        with open_store(home, lambda _: None) as store:
            transaction = store.open_erasure_transaction() if is_erasure else store.transaction()
            with transaction as connection:
                connection.execute(_UPDATE)
            sys.addaudithook(kill_at_index)
            kill_at_index("os.rename", ())  # The commit is only in the write-ahead log.
            store.publish()
    except StorageError:
        sys.exit(STORAGE_ERROR_STATUS)
