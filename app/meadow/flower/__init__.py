"""The only code that uses Flower's internals. The tests in tests/meadow/flower/ check what it relies on."""
