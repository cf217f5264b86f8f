"""Files, frames and arrays as replayable typed batches, independent of any regression code."""
