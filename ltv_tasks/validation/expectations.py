"""Great Expectations, imported so that it does not probe for Spark.

The probe imports Spark Connect, which exits the process with status 0 wherever `__main__` is not a file, as under
`python -c` and in Airflow's forked workers.
"""

import gc
import sys

_SPARK_CONNECT_MODULE = "pyspark.sql.connect"

# An entry of None in sys.modules makes the import of that module raise ImportError.
_is_spark_connect_blocked = sys.modules.setdefault(_SPARK_CONNECT_MODULE, None) is None  # type: ignore[arg-type]
_was_gc_enabled = gc.isenabled()
gc.disable()  # Garbage collection would take a third of the import's time.
try:
    import great_expectations as gx
finally:
    if _was_gc_enabled:
        gc.enable()
    if _is_spark_connect_blocked:
        del sys.modules[_SPARK_CONNECT_MODULE]

__all__ = ["gx"]
