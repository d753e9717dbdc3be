"""The optional studies of an audit. Each is one module, and one entry in `registry`."""
