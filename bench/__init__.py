"""Compares the CPU time of tsugi and nginx on the same forwarding workloads."""
