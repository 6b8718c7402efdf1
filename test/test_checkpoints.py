"""Which checkpoint a restarted pipeline takes up, and which it must not."""

import time

import mapper_calls
import numpy as np
import pytest

from thermal4d_ros.messages.diagnostics import Level
from thermal4d_ros.messages.outgoing import MessageSink
from thermal4d_ros.ros.checkpoints import Checkpoints
from thermal4d_ros.runtime.live import LivePipeline
from thermal4d_ros.sim import Simulation

SIMULATION = Simulation(width=48, height=36, fire=None)
PATIENCE_S = 600


class Trainer:
    """The parts of the `reconstruct` node that checkpoints involve."""

    def __init__(self, folder, run_id="run", node="/thermal4d/reconstruct", **settings):
        outputs = {"scene_dir": folder, "checkpoint_period_s": 1e-3, "views_rate_hz": 0}
        config = SIMULATION.config(outputs=outputs, threads=1, **settings)
        self.pipeline = LivePipeline(config, MessageSink(config, lambda *_: None))
        self.checkpoints = Checkpoints(config, self.pipeline, node, run_id)
        self.stamp_ns()  # after the checkpoint is read,
        self.stamp_ns()  # and after it is loaded

    def stamp_ns(self):
        return self.pipeline.call(mapper_calls.stamp_ns).result(PATIENCE_S)

    def until(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline_s, self.checkpoints.status
            time.sleep(0.01)

    def train(self, t_s):
        self.pipeline.submit(SIMULATION.frames(t_s))
        self.until(lambda: self.pipeline.stats.trained_stamp_ns == SIMULATION.stamp_ns(t_s))

    def save(self):
        self.checkpoints.tick()
        self.stamp_ns()
        return self.checkpoints.status


@pytest.fixture
def start(tmp_path):
    trainers = []

    def start(**options):
        trainers.append(Trainer(tmp_path, **options))
        return trainers[-1]

    yield start
    for trainer in trainers:
        trainer.pipeline.close()


@pytest.fixture
def first(start):
    trainer = start()
    trainer.train(5.0)
    assert trainer.save().values["saves"] == 1
    return trainer


def test_the_same_run_resumes_and_stopping_saves(first, start):
    assert first.save().values["saves"] == 1  # nothing new
    second = start()
    counts = [t.pipeline.call(mapper_calls.surfaces).result() for t in (first, second)]
    assert counts[0] == counts[1] > 0
    second.checkpoints.tick()  # Its own load is no reason to withdraw the checkpoint.
    assert start().stamp_ns() == SIMULATION.stamp_ns(5.0)
    second.train(5.1)
    second.checkpoints.close(PATIENCE_S)
    assert start().stamp_ns() == SIMULATION.stamp_ns(5.1)


@pytest.mark.parametrize("change", [{"run_id": "other"}, {"run_id": ""}, {"floor_z_m": 1.0}])
def test_another_run_starts_empty_and_keeps_the_old_checkpoint(first, start, tmp_path, change):
    assert start(**change).stamp_ns() is None
    assert [path.name for path in tmp_path.iterdir()] == ["thermal4d.reconstruct@previous"]


def test_another_node_leaves_the_checkpoint_alone(first, start):
    assert start(node="/second/reconstruct").stamp_ns() is None
    assert start().stamp_ns() == SIMULATION.stamp_ns(5.0)


@pytest.mark.parametrize("cause", ["reset", "jump back"])
def test_a_model_that_was_dropped_never_comes_back(first, start, cause):
    if cause == "reset":
        first.pipeline.reset().result()
    else:
        first.train(0.0)
    first.checkpoints.tick()
    assert start().stamp_ns() is None


def test_a_mapper_that_dies_goes_on_from_its_checkpoint(first):
    before = first.pipeline.call(mapper_calls.surfaces).result(PATIENCE_S)
    first.pipeline._mapper.link.process.kill()
    first.pipeline.call(mapper_calls.stamp_ns).exception(PATIENCE_S)  # which may find it dead
    assert "ended with status -9" in first.pipeline.stats.errors[0]
    assert first.pipeline.call(mapper_calls.surfaces).result(PATIENCE_S) == before > 0
    first.train(5.1)
    assert (first.save().values["saves"], first.pipeline.stats.resets) == (2, 0)


def test_a_damaged_checkpoint_is_reported_and_replaced(first, start, tmp_path):
    for path in tmp_path.glob("*/model/*"):
        path.write_bytes(np.random.default_rng(0).bytes(100))
    second = start()
    assert second.stamp_ns() is None
    assert second.checkpoints.status.level == Level.WARN
    assert "damaged" in second.checkpoints.status.message
    second.train(6.0)
    assert second.save().level == Level.OK
    assert start().stamp_ns() == SIMULATION.stamp_ns(6.0)
