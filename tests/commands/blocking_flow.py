"""Launch a flow that blocks, the way a command does, but without importing the pipeline.

Usage: python blocking_flow.py RUN_NAME
"""

import signal
import sys

from coinclusters.cli.flow_launcher import launch_flow
from coinclusters.core.home import Home

if __name__ == "__main__":
    launch_flow("blocking_flow:wait_for_signal", Home(), {"run_name": sys.argv[1]})
else:  # Prefect must be imported after `launch_flow` has prepared the environment.
    from coinclusters.flows.decorator import flow
    from coinclusters.tasks.decorator import log_user_message

    @flow(name="wait-for-signal", flow_run_name="{run_name}")
    def wait_for_signal(run_name: str, home: str):
        log_user_message("Waiting for a signal.")
        signal.pause()
