"""Training runs in the test's own process, which spares each the time to start one."""

from red_jax.config import config_flags
from red_jax.pipeline import stages
from red_jax.system import folders


def trainer(config, usual, parent):
    """Returns a function that trains with these keys and its own, and returns the work folder."""

    def run(name, keys):
        words = [f"--config.{key}={value}" for key, value in (usual | keys).items()]
        stages.run(
            config_flags.load(*config_flags.locate(config), words), folders.at(parent / name)
        )
        return parent / name

    return run
