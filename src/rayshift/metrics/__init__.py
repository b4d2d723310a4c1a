"""Metrics for any generator. Each result records the protocol by which it was measured."""
