"""Why Orbax's `CheckpointManager` neither lists nor deletes our steps, nor writes to a bucket."""

import contextlib
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest
from orbax.checkpoint._src.path import gcs_utils

from red_jax import errors
from red_jax.checkpoints import store
from red_jax.system import folders
from tests import bucket, processes

RUN = "gs://stand-in/run"
SHARDED = processes.ROOT / "tests/formats/3-decoder/run/checkpoints"


@pytest.fixture(autouse=True)
def _only_the_stand_in(monkeypatch, tmp_path_factory):
    """Orbax has Google clients of its own, which do not go through fsspec."""
    monkeypatch.setenv(bucket.VARIABLE, str(tmp_path_factory.mktemp("bucket")))
    monkeypatch.setattr(gcs_utils, "is_hierarchical_namespace_enabled", lambda _: False)
    for name in ("_get_storage_client", "_get_storage_control_client", "get_kvstore_for_gcs"):
        monkeypatch.setattr(gcs_utils, name, lambda *_: pytest.fail("This needs a real bucket."))


def manager(folder, **options):
    options = ocp.CheckpointManagerOptions(create=False, save_root_metadata=False, **options)
    return ocp.CheckpointManager(folders.any_path(str(folder)), options=options)


def save(folder, *steps):
    with contextlib.closing(store.BackgroundWriter()) as writer:
        ours = store.CheckpointStore(folder, writer)
        for step in steps:
            ours.save(step, {"x": np.ones(2)}, {"step": step})
    return ours


def test_only_the_manager_passes_over_a_step_that_cannot_be_reached(tmp_path):
    ours = save(tmp_path, 1)
    (tmp_path / "2").symlink_to(tmp_path / "unmounted")
    assert manager(tmp_path).latest_step() == 1
    with pytest.raises(errors.UserError, match="cannot be read for now"):
        ours.newest_facts()


def test_only_the_manager_leaves_half_of_a_step_if_it_is_stopped_while_deleting(
    tmp_path, monkeypatch
):
    def stopped(path, **_):
        (path / "facts" / "metadata").unlink()
        raise KeyboardInterrupt

    ours, _ = save(tmp_path / "ours", 1, 2), save(tmp_path / "theirs", 1, 2)
    monkeypatch.setattr(shutil, "rmtree", stopped)
    monkeypatch.setattr(type(folders.any_path(".")), "rmtree", stopped)
    with pytest.raises(KeyboardInterrupt):
        ours.drop_newest()
    with pytest.raises(KeyboardInterrupt):
        manager(tmp_path / "theirs", num_deletion_threads=1).delete(2)
    assert [manager(tmp_path / name).latest_step() for name in ("ours", "theirs")] == [1, 2]


def test_only_the_manager_takes_a_bucket_that_cannot_be_listed_for_an_empty_one(
    tmp_path, monkeypatch
):
    def fail(*_, **__):
        raise ConnectionError("The network is down.")

    save(tmp_path, 1)
    folders.at(RUN).send(tmp_path, "checkpoints")
    assert manager(f"{RUN}/checkpoints").latest_step() == 1
    monkeypatch.setattr(bucket.Bucket, "ls", fail)
    assert manager(f"{RUN}/checkpoints").latest_step() is None
    with pytest.raises(errors.UserError, match="The network is down"):
        folders.at(RUN).pull("checkpoints")


def test_in_a_bucket_only_the_manager_takes_a_stored_sharded_step_for_an_unfinished_one():
    (folder := folders.at(RUN)).send(SHARDED, "checkpoints")
    assert manager(f"{RUN}/checkpoints").latest_step() is None
    folder.pull()
    assert store.CheckpointStore(folder.path / "checkpoints").newest_facts() == {"step": 100}
