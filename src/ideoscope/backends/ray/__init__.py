"""The local engine on Ray. The driver writes the run and uploads local checkpoints, so no shared disk is needed."""
