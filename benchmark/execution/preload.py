"""Imported once by the process that CPU jobs are forked from, which saves each of them seconds."""

import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # torch-geometric still calls torch.jit.script.
    import timm  # noqa: F401
    import torch._dynamo
    import torch.utils.tensorboard  # noqa: F401
    import torch_geometric.nn  # noqa: F401

    import benchmark.execution.run  # noqa: F401
    from benchmark.training.heap import freeze_objects

freeze_objects()  # Collections would otherwise copy the shared pages into every job.
