"""Starting and stopping Ray. Both calls are optional."""

import sys
from typing import Any

from raymr.kernels import jit


def init(address: str | None = None, **ray_options: Any) -> None:
    """Connect to Ray, or start it. Calling it again with the same arguments does nothing.

    A Ray that raymr starts listens only on loopback and contacts no other host.

    Args:
        address: The cluster to join, or `"local"` to start a new Ray. By default, the cluster that
            `RAY_ADDRESS` or a local `ray start` points to is joined, and otherwise a Ray is started.
        **ray_options: Options of `ray.init`, such as `num_cpus`.

    >>> raymr.init("local", num_cpus=2)
    >>> raymr.from_items([1, 2]).run(progress=False).to_list()
    [1, 2]
    >>> raymr.shutdown()
    """
    jit.start_loading_kernels()
    from raymr.cluster.session import session  # importing Ray is slow, so it is deferred until needed

    session.init(address, **ray_options)


def shutdown() -> None:
    """Cancel running jobs and stop raymr's actors. Stop Ray too if raymr started it. Results stay valid.

    >>> result = raymr.from_items([1, 2]).run(sequential=True)
    >>> raymr.shutdown()
    >>> result.to_list()
    [1, 2]
    """
    if module := sys.modules.get("raymr.cluster.session"):
        module.session.shutdown()
