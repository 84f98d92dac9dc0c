"""Released classes and functions that the design has replaced, as adapters. Only `meadow.aliases` leads here."""
