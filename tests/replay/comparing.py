"""Brings live and replayed answers into forms that must be equal."""

import json


def attempts(rows, without=()):
    """By task and attempt, less the values of `env_vars`, which pushed events hide."""
    found = {}
    for row in rows:
        row = {name: value for name, value in row.items() if name not in without}
        if info := row.get("runtime_env_info"):
            env = hidden_env(json.loads(info["serialized_runtime_env"] or "{}"))
            row["runtime_env_info"] = {**info, "serialized_runtime_env": env}
        if profile := row.get("profiling_data"):
            row["profiling_data"] = {**profile, "events": sorted(profile["events"], key=_text)}
        found[row["task_id"], row["attempt_number"]] = row
    assert len(found) == len(rows)
    return found


def hidden_env(env):
    return {**env, "env_vars": sorted(env["env_vars"])} if env and "env_vars" in env else env


def spans(trace):
    """Each span with the names of its process and thread, whose numbers are arbitrary."""
    names = {(row["pid"], row["tid"]): row["args"]["name"] for row in trace if row["ph"] == "M"}
    return sorted(
        _text({**row, "pid": names[row["pid"], None], "tid": names[row["pid"], row["tid"]]})
        for row in trace
        if row["ph"] == "X" and "added_by" not in row["args"]
    )


def jobs(rows):
    return {row["job_id"]: {**row, "runtime_env": hidden_env(row["runtime_env"])} for row in rows}


def only(row, names):
    return {name: row.get(name) for name in names}


def _text(value):
    return json.dumps(value, sort_keys=True)
