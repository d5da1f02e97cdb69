"""What kind of machine this is, found without starting JAX, which on a slice would wait."""

import logging
import os
import pathlib
import urllib.request

from red_jax import errors

_LOG = logging.getLogger(__name__)
_PCI_DEVICES = pathlib.Path("/sys/bus/pci/devices")
_CONTAINER_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")
_GOOGLE = "0x1ae0"
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}  # v2 to 7x.
_GPU_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
_CHIP_BOUNDS = {1: "1,1,1", 8: "2,4,1"}  # Every other host has 2 by 2.


def tpu_chips() -> int:
    """Counts the TPU chips that JAX would use here."""
    if _only_cpu():
        return 0
    return sum(
        (device / "vendor").read_text().strip() == _GOOGLE
        and (device / "device").read_text().strip() in _TPU_CHIPS
        for device in _PCI_DEVICES.glob("*")
    )


def has_accelerator() -> bool:
    has_gpu = any(pathlib.Path(name).exists() for name in _GPU_FILES)
    return (has_gpu and not _only_cpu()) or tpu_chips() > 0


def memory() -> int:
    """Returns the bytes of main memory, or a container's limit if that is lower."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return min(total, int(limit)) if limit.isdigit() else total


def hosts_of_slice() -> int:
    """Counts the hosts of this TPU slice. Only a machine with a TPU asks the metadata server."""
    if "1,1,1" in (os.environ.get("TPU_PROCESS_BOUNDS"), os.environ.get("TPU_HOST_BOUNDS")):
        return 1
    workers = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    if not workers and tpu_chips() and "TPU_SKIP_MDS_QUERY" not in os.environ:
        workers = _workers_in_metadata()  # Kubernetes sets those variables, but a TPU VM does not.
    return len((workers or "").split(","))


def hosts_of_cluster_job() -> int:
    tasks = (os.environ.get(name, "") for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"))
    return max((int(count) for count in tasks if count.isdigit()), default=1)


def leave_slice() -> None:
    """Makes libtpu use this host's chips alone. By default it waits for the whole slice."""
    if hosts_of_slice() == 1:
        return
    chips = _CHIP_BOUNDS.get(tpu_chips(), "2,2,1")
    for unit in ("PROCESS", "HOST"):  # libtpu has both names for each setting.
        os.environ[f"TPU_{unit}_BOUNDS"] = "1,1,1"
        os.environ[f"TPU_CHIPS_PER_{unit}_BOUNDS"] = chips
    os.environ.pop("TPU_PROCESS_ADDRESSES", None)
    os.environ.update(TPU_WORKER_HOSTNAMES="localhost", TPU_WORKER_ID="0", CLOUD_TPU_TASK_ID="0")


def _only_cpu() -> bool:
    return os.environ.get("JAX_PLATFORMS") == "cpu"


def _workers_in_metadata() -> str:
    server = os.environ.get("GCE_METADATA_IP", "metadata.google.internal")  # As in JAX.
    request = urllib.request.Request(
        f"http://{server}/computeMetadata/v1/instance/attributes/worker-network-endpoints",
        headers={"Metadata-Flavor": "Google"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=5) as response:
            return str(response.read().decode())
    except OSError as error:
        _LOG.warning(
            "This TPU is taken to have one host, since its metadata could not be read (%s).",
            errors.first_line(error),
        )
        return ""
