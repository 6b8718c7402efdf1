"""Repeatable property tests, and a private ROS graph for the tests that start nodes."""

import os

import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# ./run and a sourced workspace both set it. There, a ROS that fails to import is an error.
HAS_ROS = "AMENT_PREFIX_PATH" in os.environ
collect_ignore_glob = [] if HAS_ROS else ["test_ros_*.py"]


def pytest_report_header():
    return None if HAS_ROS else "no ROS here, so test_ros_*.py are left out: use ./run test"


@pytest.fixture
def graph(tmp_path):
    from ros_graph import Graph

    with Graph(tmp_path) as graph:
        yield graph
