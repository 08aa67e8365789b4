"""Check that the wheel is one package with every source file, and runs away from the checkout.

`make wheel` builds it from the sdist, so this checks that too.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

wheel = Path(sys.argv[1]).resolve()
packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
directories = ["coinclusters", "flows", "tasks", "expectations", "warehouse"]
tracked = subprocess.check_output(["git", "ls-files", *directories], text=True).splitlines()
expected = {
    f"coinclusters/{name.removeprefix('coinclusters/')}"
    for name in tracked
    if not Path(name).is_dir()  # The links to the top-level folders.
}
if packed != expected:
    sys.exit(f"The wheel and the source differ in: {sorted(packed ^ expected)}")

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    venv.create(directory / "env")
    python = directory / "env" / "bin" / "python"
    install = ["-m", "pip", "--python", python, "install", "--quiet", "--no-deps", wheel]
    subprocess.run([sys.executable, *install], check=True)
    # Borrow the dependencies. A folder named in a .pth file does not run its own .pth files,
    # so the editable install stays out of reach.
    [packages] = (directory / "env" / "lib").glob("*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    env |= {
        "COINCLUSTERS_HOME": str(directory / "home"),
        "PREFECT_HOME": str(directory / "prefect"),
    }
    subprocess.run([python.with_name("coinclusters"), "demo"], cwd=directory, env=env, check=True)
print(f"{wheel.name} holds {len(packed)} files in one package, and its demo runs.")
