"""After SIGKILL or a full disk, the published warehouse is consistent."""

import errno
import multiprocessing
import shutil
import signal
from itertools import count
from unittest.mock import patch

import failing_writer
import pytest
from support import Workspace

from coinclusters.core.errors import StorageError
from coinclusters.warehouse.storage.last_attempt import read_last_attempt
from coinclusters.warehouse.storage.store import open_store

STATE_QUERY = "SELECT n, (SELECT count(*) FROM u) FROM t"
BEFORE, AFTER = [(1, 0)], [(2, 40_000)]


@pytest.fixture(scope="module")
def run_writer(tmp_path_factory):
    """A function that writes to a new copy of one workspace, and returns it and the exit status."""
    original = Workspace(tmp_path_factory.mktemp("original"))
    with open_store(original.home, print) as store:
        store.connection.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE u (n UBIGINT)")
        store.publish()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", failing_writer.__name__])

    def run_writer(**options):
        workspace = Workspace(tmp_path_factory.mktemp("copy"))
        shutil.copytree(original.home.directory, workspace.home.directory)
        process = context.Process(
            target=failing_writer.write_and_publish, args=[workspace.home], kwargs=options
        )
        process.start()
        process.join()
        return workspace, process.exitcode

    return run_writer


def check_recovery(workspace):
    """The next run leaves two identical copies, and no temporary file or backup."""
    assert read_last_attempt(workspace.home)[1]
    with open_store(workspace.home, print) as store:
        store.publish()
    assert read_last_attempt(workspace.home) == (False, None)
    assert workspace.home.published.read_bytes() == workspace.home.store.read_bytes()
    assert set(workspace.home.directory.rglob("*warehouse*")) == {
        workspace.home.published,
        workspace.home.store,
    }


@pytest.mark.parametrize("is_erasure", [False, True])
def test_kill_at_every_step_of_a_publish(run_writer, is_erasure):
    for kill_index in count():
        workspace, exit_status = run_writer(is_erasure=is_erasure, kill_index=kill_index)
        if exit_status == 0:
            break
        assert exit_status == -signal.SIGKILL
        assert workspace.sql(STATE_QUERY) in (BEFORE, AFTER)
        check_recovery(workspace)
        assert workspace.sql(STATE_QUERY) == AFTER
    assert kill_index > 3


@pytest.mark.parametrize("max_file_bytes", [2_000, 40_000, 600_000])
def test_full_disk_keeps_the_published_copy(run_writer, max_file_bytes):
    workspace, exit_status = run_writer(max_file_bytes=max_file_bytes)
    assert exit_status == failing_writer.STORAGE_ERROR_STATUS
    assert workspace.sql(STATE_QUERY) == BEFORE
    check_recovery(workspace)
    assert workspace.sql(STATE_QUERY) in (BEFORE, AFTER)


def test_running_again_publishes_what_was_stored(workspace):
    first, second = workspace.write_coins(2, coins=300)
    workspace.run(first, recipes=["balanced"])
    error = OSError(errno.ENOSPC, "No space left on device")
    with patch("shutil.copyfile", side_effect=error), pytest.raises(StorageError, match="No space"):
        workspace.run(second, recipes=["balanced"])
    assert workspace.query_column("SELECT run_id FROM runs") == [1]
    workspace.run(second, recipes=["balanced"])
    assert workspace.query_column("SELECT run_id FROM runs ORDER BY 1") == [1, 2]
