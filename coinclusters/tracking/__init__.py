"""Follow clusters from one run to the next by the rows that they share.

Centres are not comparable between runs, because each run fits its own components.
"""

from coinclusters.tracking.lineage import Link, Tracking, link_runs
from coinclusters.tracking.matching import match_cluster_ids

__all__ = ["Link", "Tracking", "link_runs", "match_cluster_ids"]
