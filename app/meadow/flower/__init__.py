"""The only code that uses Flower's internals. tests/meadow/test_flower_contract.py holds what it relies on."""
