import os

import pytest

from collector.rayio.session_folder import SessionFolders
from tests.support.session import NODE, OTHER_NODE, FakeSession


def current(root, role=None):
    sessions = SessionFolders(root, role)
    sessions.refresh()
    return sessions.current


@pytest.mark.parametrize(("role", "node"), [(None, NODE), ("head", NODE), ("worker", OTHER_NODE)])
@pytest.mark.parametrize("has_port_files", [True, False])
def test_a_head_and_a_worker_in_one_folder_are_told_apart(root, role, node, has_port_files):
    if has_port_files:
        FakeSession(root)
        FakeSession(root, node=OTHER_NODE, head=False)
    else:
        ray = FakeSession(root, node=None)
        ray.write("gcs_server.out", b"")
        ray.write("raylet.out", f"Setting node ID node_id={NODE}\n".encode())
        ray.write("debug_state.txt", f"Node ID: {OTHER_NODE}\n".encode())
    session = current(root, role)
    assert (session.nodes, session.is_head, session.is_shared) == ([node], node == NODE, True)


def test_a_restarted_head_is_no_worker(root):
    for path in FakeSession(root).path.iterdir():
        os.utime(path, (1, 1))
    FakeSession(root, node=OTHER_NODE)
    session = current(root)
    assert (session.nodes, session.is_shared) == ([NODE, OTHER_NODE], False)


def test_nor_is_it_on_a_ray_without_port_files(root):
    ray = FakeSession(root, node=None)
    ray.write("gcs_server.out", b"")
    ray.write("gcs_server.1.out", b"")
    ray.write("raylet.out", f"Setting node ID node_id={NODE}\n".encode())
    ray.write("debug_state.txt", f"Node ID: {OTHER_NODE}\n".encode())
    session = current(root)
    assert (session.node, session.is_shared) == (OTHER_NODE, False)
