"""`fleet report`: what a run learned and what it cost. Read `build.py` first."""
