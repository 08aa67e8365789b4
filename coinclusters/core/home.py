"""The layout of the data directory."""

import os
from pathlib import Path


class Home:
    """The paths in a data directory.

    Args:
        directory: The data directory. By default COINCLUSTERS_HOME, or else the platform's
            directory for user data.

    Attributes:
        directory: The absolute path of the data directory.
        published: The read-only copy of the warehouse, which users query.
        payloads: The directory of raw inputs, which `rebuild` replays.
        inbox: The directory that is watched for new files.
        deployments: The deployments that `serve` registers.
        private: The directory of internal state, which contains all paths below.
        store: The warehouse that flows write to.
        writer_lock: The lock that allows one writer of `store` at a time.
        server_lock: The lock that allows one Prefect server at a time.
        server_address: The address of the running server.
        server_password: The password of the server.
        prefect: Prefect's home directory.
        running: The directory with a lock file for each active flow run, to detect crashes.
    """

    def __init__(self, directory: str | Path | None = None) -> None:
        directory = directory or os.environ.get("COINCLUSTERS_HOME") or _get_default_directory()
        self.directory = Path(directory).expanduser().absolute()
        self.published = self.directory / "warehouse.duckdb"
        self.payloads = self.directory / "payloads"
        self.inbox = self.directory / "inbox"
        self.deployments = self.directory / "deployments.yaml"
        self.private = self.directory / "private"
        self.store = self.private / "warehouse.duckdb"
        self.writer_lock = self.private / "writer.lock"
        self.server_lock = self.private / "server.lock"
        self.server_address = self.private / "server.json"
        self.server_password = self.private / "server.password"
        self.prefect = self.private / "prefect"
        self.running = self.private / "running"

    def create(self) -> None:
        """Create `private` and its parents with mode 0700. Existing directories keep their mode."""
        for directory in reversed([self.private, *self.private.parents]):
            if not directory.is_dir():
                directory.mkdir(mode=0o700, exist_ok=True)


def _get_default_directory() -> Path:
    from platformdirs import user_data_path

    return user_data_path("coinclusters", appauthor=False)
