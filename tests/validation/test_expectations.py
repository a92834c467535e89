import subprocess
import sys


def test_the_import_does_not_exit_a_process_that_has_spark_installed():
    program = "import ltv_tasks.validation.expectations, pyspark; print('imported')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "imported\n"
