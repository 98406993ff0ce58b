"""The twelve counters of the TPC-268 paper: a file for each, and the blocks that they share."""
