"""A real Kubernetes on one machine: a control plane and two nodes, each in namespaces."""

from .cluster import LOCAL_DIRS, Cluster
from .daemons import API_SERVER
from .images import FARO_IMAGE, PAUSE_IMAGE, spark_image

__all__ = ["API_SERVER", "FARO_IMAGE", "LOCAL_DIRS", "PAUSE_IMAGE", "Cluster", "spark_image"]
