"""Hadoop Streaming jobs, run without Hadoop: `raymr streaming`."""
