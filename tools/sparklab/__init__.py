"""Real Spark on one machine: its jars, its shuffle service ("stock"), its jobs, and faro."""

import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("faro's tools need Python 3.11 or later")

from .application import Application, Tally
from .cache import ToolError
from .client import SparkClient
from .layout import MapFiles
from .process import Process, wait_until
from .servers import Faro, Metrics, Server, Stock, faro_binary
from .toolchain import SPARK_2, SPARK_3, SPARK_4, Spark, plugin_jar

__all__ = [
    "SPARK_2",
    "SPARK_3",
    "SPARK_4",
    "Application",
    "Faro",
    "MapFiles",
    "Metrics",
    "Process",
    "Server",
    "Spark",
    "SparkClient",
    "Stock",
    "Tally",
    "ToolError",
    "faro_binary",
    "plugin_jar",
    "wait_until",
]
