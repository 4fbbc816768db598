"""Reading a session's stored metrics.

For the dashboard's routes:

    answer = await fill_datasets(store, keys, answer)   # a parsed api/data/datasets/<job> answer
    usage = await node_usage(store, keys, at)           # {node id: {"cpu", "cpus", "mem"}}
"""

from collector.history.metrics.gaps import fill_datasets, node_usage

__all__ = ["fill_datasets", "node_usage"]
