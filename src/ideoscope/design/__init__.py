"""The audit design: instruments, personas, conditions and templates."""
