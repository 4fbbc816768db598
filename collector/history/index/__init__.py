"""From stored event objects to the history of tasks, actors, nodes, jobs and workers."""
