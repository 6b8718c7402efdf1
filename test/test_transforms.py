from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation, Slerp

from thermal4d_ros.sensing.transforms import TransformError, TransformTree, pose_from

SECOND = 10**9


def pose(rotvec=(0, 0, 0), xyz=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(rotvec).as_matrix(), xyz
    return matrix


def vectors(limit):
    return st.tuples(*[st.floats(-limit, limit)] * 3)


poses = st.builds(pose, vectors(1.8), vectors(100))


@given(st.lists(st.tuples(st.integers(0, 99), poses, st.booleans()), min_size=1, max_size=7))
def test_any_lookup_in_any_tree_matches_the_frames_world_poses(links):
    tree, root_from = TransformTree(), [np.eye(4)]
    for child, (pick, parent_from_child, static) in enumerate(links, 1):
        for stamp_ns in (SECOND, 3 * SECOND):
            tree.add(f"/f{pick % child}", f"f{child}", stamp_ns, parent_from_child, static)
        root_from.append(root_from[pick % child] @ parent_from_child)
    for a, root_from_a in enumerate(root_from):
        for b, root_from_b in enumerate(root_from):
            found = tree.lookup(f"f{a}", f"/f{b}", 2 * SECOND)
            np.testing.assert_allclose(root_from_a @ found, root_from_b, atol=1e-8)


@given(poses, vectors(1.8), vectors(9), st.integers(0, SECOND))
def test_interpolation_is_slerp(start, turn, move, offset_ns):
    tree, end, share = TransformTree(), start @ pose(turn, move), offset_ns / SECOND
    tree.add("map", "base", 2 * SECOND, end, static=False)
    tree.add("map", "base", SECOND, start, static=False)
    found = tree.lookup("map", "base", SECOND + offset_ns)
    slerp = Slerp([0, 1], Rotation.from_matrix([start[:3, :3], end[:3, :3]]))
    np.testing.assert_allclose(found[:3, :3], slerp(share).as_matrix(), atol=1e-6)
    np.testing.assert_allclose(found[:3, 3], (start + share * (end - start))[:3, 3], atol=1e-9)


@given(vectors(1.8), st.floats(0.1, 5))
def test_quaternions_of_any_length(rotvec, length):
    x, y, z, w = length * Rotation.from_rotvec(rotvec).as_quat()
    np.testing.assert_allclose(
        pose_from((1, 2, 3), (w, x, y, z)), pose(rotvec, (1, 2, 3)), atol=1e-9
    )


def driven(seconds):
    tree = TransformTree()
    for t in seconds:
        tree.add("map", "base", t * SECOND, pose(xyz=(t, 0, 0)), static=False)
    return tree


@pytest.mark.parametrize(("t", "expired"), [(19, True), (31, False)])
def test_ten_seconds_are_kept_and_nothing_is_extrapolated(t, expired):
    tree = driven(range(1, 31))
    assert tree.lookup("map", "base", 20 * SECOND)[0, 3] == 20
    with pytest.raises(TransformError, match=r"1\.000 s") as caught:
        tree.lookup("map", "base", t * SECOND)
    assert caught.value.expired == expired


def test_stamp_zero_is_the_latest_that_all_links_share():
    tree = driven(range(1, 9))
    for t in (1, 5):
        tree.add("base", "arm", t * SECOND, pose(), static=False)
    assert tree.lookup("map", "arm", 0)[0, 3] == 5


def test_a_clock_that_starts_again_is_followed():
    assert driven([100, 101, 1, 3]).lookup("map", "base", 2 * SECOND)[0, 3] == 2


def test_islands_and_loops_are_named():
    tree = driven([1])
    with pytest.raises(TransformError, match="lead up to 'map'"):
        tree.lookup("odom", "base", SECOND)
    tree.add("base", "map", 0, pose(), static=True)
    with pytest.raises(TransformError, match="loop"):
        tree.lookup("map", "base", SECOND)


@given(st.permutations(range(1, 9)), st.integers(SECOND, 8 * SECOND), poses)
def test_the_order_of_arrival_makes_no_difference_and_a_lookup_has_an_inverse(order, ns, mount):
    tree = driven(order)
    tree.add("base", "camera", 0, mount, static=True)
    found = tree.lookup("map", "camera", ns)
    np.testing.assert_allclose(found, pose(xyz=(ns / SECOND, 0, 0)) @ mount, atol=1e-9)
    np.testing.assert_allclose(tree.lookup("camera", "map", ns) @ found, np.eye(4), atol=1e-9)


@given(st.lists(poses, min_size=2, max_size=4))
def test_jumps_compose_in_the_order_in_which_they_came(corrections):
    tree = TransformTree()
    for stamp_ns, (old, new) in enumerate(pairwise(corrections), 1):
        tree.note_jump(stamp_ns, new @ np.linalg.inv(old))
    np.testing.assert_allclose(tree.jump_between(0, 9) @ corrections[0], corrections[-1], atol=1e-8)
