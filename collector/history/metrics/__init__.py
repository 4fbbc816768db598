"""Reading a session's stored metrics.

`assembly` turns a stored object into rows, `folding` keeps those as Parquet in the local cache, and
`reading` gives them back as series. The other modules are views of those series.
"""

from collector.history.metrics.gaps import fill_datasets, last_usage, node_usage

__all__ = ["fill_datasets", "last_usage", "node_usage"]
