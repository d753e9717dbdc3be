"""Run directories: the manifest, the personas and the answer shards."""
