"""Running a function in a process that is killed with SIGKILL, just before it would rename a file into place."""

import multiprocessing
import os
import re
import signal
import sys

# Each process is forked from one that has imported these, which saves it several seconds.
PRELOADED_MODULES = ["ltv_tasks.pipeline.erase", "ltv_tasks.pipeline.run", "ltv_tasks.validation.expectations"]


def run_until_killed(function, *arguments, pattern="", skip_count=0):
    """Run `function(*arguments)`, and return whether it was killed. It must be importable, and must not raise.

    The kill precedes the first rename whose target matches `pattern`, after `skip_count` such renames.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    process = context.Process(target=_run_with_kill_hook, args=(function, arguments, pattern, skip_count))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _run_with_kill_hook(function, arguments, pattern, skip_count):
    targets = []

    def kill_on_rename(event, event_arguments):
        if event == "os.rename" and re.search(pattern, str(event_arguments[1])):
            targets.append(event_arguments[1])
            if len(targets) > skip_count:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_on_rename)
    function(*arguments)
