"""Builds the manual as a site: `python -m tools.manual`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
