"""MLflow's dashboard: its server, the saved views in it, and the links to its pages."""

from toolkit.tracking.dashboard.links import link_of
from toolkit.tracking.dashboard.server import serve

__all__ = ["link_of", "serve"]
