"""What users pass, checked and described: arrays, frames, targets and ranks."""
