"""The training loop, with its settings, batches, devices and checkpoints."""
