"""The environment variables that configure Prefect, which reads them when it is first imported."""

import os
from pathlib import Path

from coinclusters.core.home import Home

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
#: The name of the SQLite file in a PREFECT_HOME.
DATABASE_NAME = "prefect.db"

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_USER_CONFIGURATION_FILES = {
    "PREFECT_PROFILES_PATH": "~/.prefect/profiles.toml",
    "PREFECT_LOGGING_CONFIG_PATH": "~/.prefect/logging.yml",
}


def prepare_environment(home: Home) -> None:
    """Create `home`, and configure Prefect for a command's process and its children."""
    silence_prefect()
    bypass_proxies()
    home.create()
    os.environ.update(get_prefect_home_settings(home))


def silence_prefect() -> None:
    """Disable telemetry, and Prefect's console log unless the user has set its level."""
    os.environ.update(NO_TELEMETRY)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def bypass_proxies() -> None:
    """Add the loopback hosts to NO_PROXY. A proxy cannot reach them, and would see the password."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if no_proxy != "*":
        hosts = dict.fromkeys([*filter(None, no_proxy.split(",")), *_LOOPBACK_HOSTS])
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(hosts)


def get_prefect_home_settings(home: Home) -> dict[str, str]:
    """Return the variables that keep Prefect's files in `home`, unless PREFECT_HOME is set.

    A server migrates the database that it opens, after which an older Prefect cannot open it.
    The profiles and logging configuration in ~/.prefect are only read, so they still apply.
    """
    if os.environ.get("PREFECT_HOME"):
        return {}
    settings = {"PREFECT_HOME": str(home.prefect)}
    for name, file in _USER_CONFIGURATION_FILES.items():
        path = Path(file).expanduser()
        if name not in os.environ and path.exists():
            settings[name] = str(path)
    return settings


def override_profile_database(home: Home) -> None:
    """Make a server use the database in `home`, even if a Prefect profile names another.

    It does nothing if the user has chosen PREFECT_HOME or a database URL in the environment.
    """
    from sqlalchemy import URL

    names = ("PREFECT_SERVER_DATABASE_CONNECTION_URL", "PREFECT_API_DATABASE_CONNECTION_URL")
    if os.environ.get("PREFECT_HOME") == str(home.prefect) and not any(map(os.environ.get, names)):
        url = URL.create("sqlite+aiosqlite", database=str(home.prefect / DATABASE_NAME))
        os.environ[names[0]] = url.render_as_string()
