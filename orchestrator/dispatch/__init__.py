"""The orchestrator process: ready rows become tasks and chords, and what was lost is recovered."""
