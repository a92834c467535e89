import json
import os
import subprocess
import sys

import pytest

import ltv_ranker
import ltv_tasks

# Prints the variable at the moment when Python first searches for onnxruntime.
IMPORT_PROBE = """
import os, sys

class ImportProbe:
    def find_spec(self, name, path, target=None):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.meta_path.insert(0, ImportProbe())
"""


def test_both_packages_export_the_same_ranker_class():
    assert ltv_tasks.Ranker is ltv_ranker.Ranker


@pytest.mark.parametrize("statement", ["import ltv_tasks, onnxruntime", "import ltv_ranker.value.scorer"])
def test_telemetry_is_disabled_before_onnxruntime_is_imported(statement):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output([sys.executable, "-c", IMPORT_PROBE + statement], env=environment, text=True)
    assert output.split() == ["1"]


def test_importing_the_packages_opts_out_of_telemetry_and_keeps_the_values_of_the_host():
    def read_variables(environment):
        statement = "import json, os, ltv_ranker, ltv_tasks; print(json.dumps(dict(os.environ)))"
        return json.loads(subprocess.check_output([sys.executable, "-c", statement], env=environment))

    opt_outs = {
        "DO_NOT_TRACK": "1",
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        "GX_ANALYTICS_ENABLED": "false",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    environment = {name: value for name, value in os.environ.items() if name not in opt_outs}
    assert read_variables(environment) == environment | opt_outs
    host_environment = environment | dict.fromkeys(opt_outs, "the host's value")
    assert read_variables(host_environment) == host_environment
